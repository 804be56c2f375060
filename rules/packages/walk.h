/* Reads JSON as it streams past, through yajl, and tells where in the document each value lies. */
#pragma once

#include "base/buffer.h"

enum {
    WALK_KEPT_DEPTH = 5,
    WALK_MAX_DEPTH = 256,
    WALK_MAX_TOKEN = 32 * 1024 * 1024
};

enum token {
    TOKEN_OBJECT,
    TOKEN_LIST,
    TOKEN_END, /* of either */
    TOKEN_TEXT,
    TOKEN_LITERAL, /* a number, true, false or null */
};

struct walk {
    void (*take)(struct walk *walk, enum token token, struct span text);
    void *context;
    const char *problem; /* `take` may set it, which ends the walk */

    size_t depth;                        /* how many objects and lists hold the value */
    struct buffer keys[WALK_KEPT_DEPTH]; /* its key in each; empty in a list */
    uint64_t after_key, end;             /* offsets: just past the last key, and past this token */

    struct yajl_handle_t *parser;
    uint64_t fed;
    struct buffer held; /* not yet fed */
    uint64_t longest_token;
};

/* The walk must be zeroed but for its first two members, and must not move. */
void walk_begin(struct walk *walk, bool takes_many_values);
/* Empty data ends the document. Returns NULL, or what is wrong. */
const char *walk_feed(struct walk *walk, struct span data);
size_t walk_memory(const struct walk *walk);
void walk_free(struct walk *walk);
/* Whether the value is at this path of keys, such as "versions/ * /dist" without its spaces. */
bool walk_is_at(const struct walk *walk, const char *path);
