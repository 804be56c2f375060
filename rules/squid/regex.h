/*
 * POSIX extended regular expressions with GNU's escapes, as Squid has them through glibc, but
 * without back-references. All alternatives are followed at once, so a search takes time in
 * proportion to the text's length times the expression's, and no memory that outlasts it. glibc
 * promises neither.
 */
#pragma once

#include "base/memory.h"
#include "base/span.h"

enum {
    REGEX_MAX_STEPS = 4096, /* once repetitions are written out */
    REGEX_MAX_DEPTH = 64
};

struct regex {
    const struct regex_step *steps;
    size_t count;
};

/* Returns NULL, or what is wrong. The result lives in the arena. */
const char *regex_compile(struct span pattern, bool ignore_case, struct arena *arena,
                          struct regex *regex);
/* Whether it matches anywhere in the text. */
bool regex_finds(const struct regex *regex, struct span text);
