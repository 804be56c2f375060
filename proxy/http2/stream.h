/* One stream of a client's HTTP/2 connection: a request, its exchange, and the answer. */
#pragma once

#include "proxy/http2/headers.h"
#include "proxy/request/exchange.h"

/* nghttp2's callbacks only fill this in. h2_server_stream_step() acts on it. */
struct h2_server_stream {
    nghttp2_session *session; /* borrowed */
    int32_t id;
    struct request *request;
    TAILQ_ENTRY(h2_server_stream) link;

    /* From the client. */
    struct h2_header_block head, trailers;
    struct buffer up; /* at most a window */
    bool has_head, head_ends, has_ended;
    bool has_sent_end, is_closed, was_reset;

    const struct url *tunnel; /* borrowed */
    bool has_begun, has_answered, has_queued_head, has_reset;
    bool counts_as_connection;
    struct exchange exchange;
    struct span down;
    const struct fields *trailers_down; /* set once the answer's body has ended */
    struct timer timer;
};

/* `tunnel` is where the connection was opened to. It must outlast the stream. */
struct h2_server_stream *h2_server_stream_new(struct client *client, nghttp2_session *session,
                                              int32_t id, const struct url *tunnel);
/* True if it has given the session something new to send. */
bool h2_server_stream_step(struct h2_server_stream *stream);
bool h2_server_stream_is_over(struct h2_server_stream *stream);
size_t h2_server_stream_memory(const struct h2_server_stream *stream);
/* Fails it for want of memory, and gives the session its refusal or its reset to send. */
void h2_server_stream_shed(struct h2_server_stream *stream);
void h2_server_stream_free(struct h2_server_stream *stream);
