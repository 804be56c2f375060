/* Converts between HTTP/2 header blocks and struct head, for both clients and origins. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "proxy/http/message.h"

/* Collects a head or trailers, and applies HTTP/1's limits and syntax. It starts out zeroed. */
struct h2_header_block {
    struct head head; /* :method, :path and :status are stored here too */
    struct span scheme, authority;
    size_t bytes; /* that the fields would take in HTTP/1 */
    struct http_error error;
};

/*
 * Copies the field into the arena, or sets the block's `error`. Returns 0, unless the block is so
 * far over the size limit that the connection must end; the result is then an nghttp2 error code.
 */
int h2_header_block_add(struct h2_header_block *block, struct arena *arena, struct span name,
                        struct span value, uint8_t flags);
/*
 * These two check a complete block, and finish its head as the HTTP/1 parser would have.
 * `ends_stream` is the END_STREAM flag, which means that no body follows.
 */
struct http_error h2_header_block_end_request(struct h2_header_block *block, struct arena *arena,
                                              bool ends_stream);
struct http_error h2_header_block_end_response(struct h2_header_block *block, struct span method,
                                               bool ends_stream);

/* The name/value pairs to give to nghttp2, which copies them. The caller then frees the arena. */
struct h2_nv_list {
    struct arena arena;
    nghttp2_nv *items;
    size_t count;
};

void h2_nv_list_add(struct h2_nv_list *list, const char *name, struct span value);
/* Adds the fields that a proxy forwards, leaving out those of the kind `except`. */
void h2_nv_list_add_fields(struct h2_nv_list *list, const struct fields *fields,
                           enum field_kind except);
/* Adds Content-Length and Via. */
void h2_nv_list_end_head(struct h2_nv_list *list, const struct head *head);
