/*
 * POSIX extended regular expressions with GNU's escapes, as Squid has them through glibc, but
 * without back-references. The matcher is a Thompson NFA, so a search takes time in proportion to
 * the text's length times the expression's, and keeps no memory afterward. glibc promises neither.
 */
#pragma once

#include "base/memory.h"
#include "base/span.h"

enum {
    REGEX_MAX_STEPS = 4096, /* once repetitions are expanded */
    REGEX_MAX_DEPTH = 64
};

struct regex {
    const struct regex_step *steps;
    size_t count;
};

/* Returns NULL, or an error message. The compiled expression lives in the arena. */
const char *regex_compile(struct span pattern, bool ignore_case, struct arena *arena,
                          struct regex *regex);
/* Whether the expression matches anywhere in the text. */
bool regex_finds(const struct regex *regex, struct span text);
