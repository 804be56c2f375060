/*
 * The ways in which origins might read a path, and the glob patterns that match paths.
 *
 * The normal form has every escape decoded except %2F, %3B and %25, whose meaning origins disagree
 * on. The other variants are derived from the normal form by decoding those, by merging slashes, by
 * dropping ;parameters, and by stopping at a semicolon or a decoded ? or #, in any order.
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

/* Returns NULL, or why the path must be refused. The variants point into `path` and `arena`. */
const char *path_parse(struct span path, struct arena *arena, struct path_variants *variants);

/* Returns NULL, or an error message. A path matches if it matches any variant of the pattern. */
const char *path_parse_pattern(struct span pattern, struct arena *arena,
                               struct path_variants *variants);

/* At worst this takes time in proportion to the product of the two lengths. */
bool path_matches(struct span pattern, struct span path, bool ignore_case);

/* For deny rules: ignores case, a trailing slash, and the optional ".git" of a repository. */
bool path_matches_for_deny(struct span pattern, struct span path);
