/*
 * Parses a command's --help text, so that completion offers exactly what the help lists. An entry
 * is a line that is indented by two spaces:
 *
 *   verb          summary
 *   --flag VALUE  summary
 *
 * A flag that appears only in the usage line is an entry too.
 */
#pragma once

#include "base/memory.h"

struct help {
    const char *command, *verb; /* NULL in the help of a higher level */
    const char *text;
    struct span usage; /* the first line of `text` */

    struct help_entry {
        const char *word, *value, *summary; /* the last two may be empty */
    } *entries;
    size_t entry_count;
};

/* Consumes a command and its verb, if the first `count` words have them, and returns their help. */
struct help help_find(char ***words, size_t count, struct arena *arena);
/* Returns NULL if the help lists no such verb or flag. */
const struct help_entry *help_entry(const struct help *help, struct span word);

/*
 * Handles a first word that is NULL or not a verb: prints help or an error. Returns the exit
 * status.
 */
int help_without_verb(const char *word, const char *const *verbs, const char *text);
