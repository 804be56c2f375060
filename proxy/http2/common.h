/* What both sides of HTTP/2 need: fields in and out, and moving a session's bytes. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "proxy/http/message.h"
#include "proxy/io/conn.h"

static inline bool frame_is_message(const nghttp2_frame *frame)
{
    return frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA;
}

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

/*
 * For a data provider: copies out of `pending`, and returns what the provider must. `trailers` is
 * NULL until the body has ended.
 */
ssize_t session_provide(nghttp2_session *session, int32_t id, struct span *pending,
                        const struct fields *trailers, uint8_t *out, size_t room, uint32_t *flags);
/* Gives the session what the stream has read, until a callback pauses. False if it has failed. */
bool session_feed(nghttp2_session *session, struct conn *conn);
/* Moves the session's output to the stream while there is room. False if the session has failed. */
bool session_drain(nghttp2_session *session, struct conn *conn);
/*
 * Callbacks and options with what both sides set. The caller frees them. A server's session keeps
 * closed streams, to tell a frame on one for an error. nghttp2 bounds them, together with the open
 * ones, by SETTINGS_MAX_CONCURRENT_STREAMS, which a server must therefore send.
 */
nghttp2_session_callbacks *session_new_callbacks(void);
nghttp2_option *session_new_options(void);
