/*
 * Some servers take a request's method or path from a header field, such as X-HTTP-Method-Override
 * or X-Original-URL. The rules must allow the request under each such reading too.
 */
#pragma once

#include "base/memory.h"

enum {
    MAX_OVERRIDES = 3 /* of the method, and of the path */
};

struct override {
    struct span value;  /* a method in upper case, or a path without its query */
    struct span query;  /* of a path, with its question mark; may be empty */
    const char *detail; /* names the header field, for the log */
};

struct override_list {
    struct override items[MAX_OVERRIDES];
    size_t count;
};

struct overrides {
    struct override_list methods, paths;
    const char *problem; /* why the request is malformed; or NULL */
};

/*
 * Call it with each header field of a request. `*overrides` starts as NULL, and stays so unless a
 * field is an override. The result lives in the arena, and does not point into the field.
 */
void overrides_add_field(struct overrides **overrides, struct span name, struct span value,
                         struct arena *arena);
/* CGI, and the interfaces derived from it, do not tell a hyphen from an underscore. */
bool field_names_are_alike(struct span name, const char *wanted);
/* `overrides` may be NULL. */
bool overrides_have_query(const struct overrides *overrides);
