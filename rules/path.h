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
    PATH_MAX_VARIANTS = 32,
    PATH_MAX_PATTERN = 1024
};

struct path_variants {
    struct span paths[PATH_MAX_VARIANTS]; /* the first is the normal form */
    size_t count;
};

/* Returns NULL, or why the path must be refused. The readings point into `path` and `arena`. */
const char *path_parse(struct span path, struct arena *arena, struct path_variants *variants);

/* Returns NULL, or what is wrong with the pattern. A path matches if it matches any reading. */
const char *path_parse_pattern(struct span pattern, struct arena *arena,
                               struct path_variants *variants);

/* Takes time in proportion to the two lengths' product at worst. */
bool path_matches(struct span pattern, struct span path, bool ignore_case);

/* For denials: ignores case, a last slash, and the ".git" that forges let a repository have. */
bool path_matches_for_deny(struct span pattern, struct span path);
