/*
 * A few path patterns that cover the requests seen with one method. A sandbox chose the paths, so
 * only tame characters get into a pattern, and never an asterisk of its own.
 */
#pragma once

#include "base/buffer.h"
#include "base/memory.h"

enum {
    PATH_PATTERNS_MAX_PATHS = 6 /* beyond that, their common folder stands for them */
};

struct path_patterns {
    const char *method;
    const char *paths[PATH_PATTERNS_MAX_PATHS];
    size_t path_count;
    bool is_folder;    /* its one pattern is a common folder */
    bool has_any_path; /* no pattern would do */
    uint64_t count;
};

/* Whether a rule can name the method. */
bool path_patterns_can_name_method(struct span method);
void path_patterns_add(struct path_patterns *patterns, struct span path, struct arena *arena);
/* Appends ", methods: [...], paths: [...]". */
void path_patterns_write(const struct path_patterns *patterns, struct buffer *out);
