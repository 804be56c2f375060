/*
 * Paths, as origins might read them, and the patterns that match them.
 *
 * The normal form has every escape decoded except %2F, %3B and %25, whose meaning origins disagree
 * on. The other readings are whatever can be reached from it by decoding those, by merging slashes,
 * by dropping ;parameters, and by stopping at a semicolon or a decoded ? or #, in any order.
 */
#pragma once

#include "base/memory.h"
#include "base/span.h"

enum {
    PATH_MAX_READINGS = 32,
    PATH_MAX_PATTERN = 1024
};

struct readings {
    struct span paths[PATH_MAX_READINGS]; /* the first is the normal form */
    size_t count;
};

/* Returns NULL, or why the path must be refused. The readings point into `path` and `arena`. */
const char *path_read(struct span path, struct arena *arena, struct readings *readings);

/* Returns NULL, or what is wrong with the pattern. A path matches if it matches any reading. */
const char *path_read_pattern(struct span pattern, struct arena *arena, struct readings *readings);

/* Takes time in proportion to the two lengths' product at worst. */
bool path_matches(struct span pattern, struct span path, bool ignore_case);

/* For denials: ignores case, a last slash, and the ".git" that forges let a repository have. */
bool path_matches_loosely(struct span pattern, struct span path);
