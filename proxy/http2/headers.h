/* Converts between HTTP/2 header blocks and struct head, for both clients and origins. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "proxy/http/message.h"

/* Gathers one block of fields, under the limits and the syntax of HTTP/1. A zeroed one is ready. */
struct h2_header_block {
    struct head head; /* with the pseudo-fields that it has a place for */
    struct span scheme, authority;
    size_t bytes;
    struct http_error error;
};

/* Returns 0, or an error for nghttp2 if the peer goes on far beyond the limit. */
int h2_header_block_add(struct h2_header_block *block, struct arena *arena, struct span name,
                        struct span value, uint8_t flags);
/* Each makes the head what HTTP/1 would have given. `ends` says that no body follows. */
struct http_error h2_header_block_end_request(struct h2_header_block *block, struct arena *arena,
                                              bool ends);
struct http_error h2_header_block_end_response(struct h2_header_block *block, struct span method,
                                               bool ends);

/* Fields to send. They point into the head and the arena, and nghttp2 copies them. */
struct h2_nv_list {
    struct arena arena;
    nghttp2_nv *items;
    size_t count;
};

void h2_nv_list_add(struct h2_nv_list *list, const char *name, struct span value);
/* Adds those that are forwarded, but for one kind. */
void h2_nv_list_add_fields(struct h2_nv_list *list, const struct fields *fields,
                           enum field_kind except);
/* Adds Content-Length and Via. */
void h2_nv_list_end_head(struct h2_nv_list *list, const struct head *head);
