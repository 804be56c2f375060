/*
 * A few path patterns that cover the requests seen with one method. A sandbox chose the paths, so
 * only tame characters get into a pattern, and never an asterisk of its own.
 */
#pragma once

#include "base/buffer.h"
#include "base/memory.h"

enum {
    OUTLINE_MAX_PATHS = 6 /* beyond that, their common folder stands for them */
};

struct outline {
    const char *method;
    const char *paths[OUTLINE_MAX_PATHS];
    size_t path_count;
    bool is_folder;    /* its one pattern is a common folder */
    bool has_any_path; /* no pattern would do */
    uint64_t count;
};

/* Whether a rule can name the method. */
bool outline_can_name(struct span method);
void outline_add(struct outline *outline, struct span path, struct arena *arena);
/* Appends ", methods: [...], paths: [...]". */
void outline_write(const struct outline *outline, struct buffer *out);
