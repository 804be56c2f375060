/*
 * Reads a command's --help back, so that completion offers exactly what that lists. An entry is a
 * line that is indented by two spaces:
 *
 *   verb          summary
 *   --flag VALUE  summary
 *
 * A flag that only the usage line has counts too.
 */
#pragma once

#include "base/memory.h"

struct help {
    const char *command, *verb; /* NULL above that level */
    const char *text;
    struct span usage; /* its first line */

    struct help_entry {
        const char *word, *value, *summary; /* the last two may be empty */
    } * entries;
    size_t entry_count;
};

/* Takes a command and its verb off `words`, as far as they are there among the first `count`. */
struct help help_find(char ***words, size_t count, struct arena *arena);
/* NULL if it lists no such verb or flag. */
const struct help_entry *help_entry(const struct help *help, struct span word);

/* For a command whose first word, which may be NULL, is none of its verbs. Returns the status. */
int help_without_verb(const char *word, const char *const *verbs, const char *text);
