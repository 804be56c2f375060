/* Reads JSON as it streams past, through yajl, and tells where in the document each value lies. */
#pragma once

#include "base/buffer.h"

enum {
    JSON_STREAM_KEPT_DEPTH = 5,
    JSON_STREAM_MAX_DEPTH = 256,
    JSON_STREAM_MAX_TOKEN = 32 * 1024 * 1024
};

enum json_token {
    TOKEN_OBJECT,
    TOKEN_LIST,
    TOKEN_END, /* of either */
    TOKEN_TEXT,
    TOKEN_LITERAL, /* a number, true, false or null */
};

struct json_stream {
    void (*take)(struct json_stream *json, enum json_token token, struct span text);
    void *context;
    const char *problem; /* `take` may set it, which ends the JSON stream */

    size_t depth;                               /* how many objects and lists hold the value */
    struct buffer keys[JSON_STREAM_KEPT_DEPTH]; /* its key in each; empty in a list */
    uint64_t after_key, end; /* offsets: just past the last key, and past this token */

    struct yajl_handle_t *parser;
    uint64_t fed;
    struct buffer held; /* not yet fed */
    uint64_t longest_token;
};

/* The JSON stream must be zeroed but for its first two members, and must not move. */
void json_stream_begin(struct json_stream *json, bool takes_many_values);
/* Empty data ends the document. Returns NULL, or what is wrong. */
const char *json_stream_feed(struct json_stream *json, struct span data);
size_t json_stream_memory(const struct json_stream *json);
void json_stream_free(struct json_stream *json);
/* Whether the value is at this path of keys, such as "versions/ * /dist" without its spaces. */
bool json_stream_is_at(const struct json_stream *json, const char *path);
