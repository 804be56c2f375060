/*
 * Summarizes the requests seen with one method as a few path patterns. The sandbox chose the paths,
 * so only safe characters are copied into a pattern, and never an asterisk.
 */
#pragma once

#include "base/buffer.h"
#include "base/memory.h"

enum {
    PATH_PATTERNS_MAX_PATHS = 6 /* more are replaced by their common folder */
};

struct path_patterns {
    const char *method;
    const char *paths[PATH_PATTERNS_MAX_PATHS];
    size_t path_count;
    bool is_folder;    /* the only pattern is a common folder */
    bool has_any_path; /* no pattern covers them, so the rule gets no paths */
    uint64_t count;
};

/* Whether a rule can name the method. */
bool path_patterns_can_name_method(struct span method);
void path_patterns_add(struct path_patterns *patterns, struct span path, struct arena *arena);
/* Appends ", methods: [...], paths: [...]". */
void path_patterns_write(const struct path_patterns *patterns, struct buffer *out);
