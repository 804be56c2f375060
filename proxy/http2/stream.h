/* One stream of a client's HTTP/2 connection: a request, its exchange and the response. */
#pragma once

#include "proxy/http2/headers.h"
#include "proxy/request/exchange.h"

/* nghttp2's callbacks only record what has happened. h2_server_stream_step() acts on it. */
struct h2_server_stream {
    nghttp2_session *session; /* borrowed */
    int32_t id;
    struct request *request;
    TAILQ_ENTRY(h2_server_stream) link;

    /* The callbacks set these. */
    struct h2_header_block head, trailers;
    struct buffer request_body; /* not yet sent on; limited by the stream's flow-control window */
    bool has_head, head_ends_stream, has_received_end;
    bool has_sent_end, is_closed, was_reset;

    const struct url *tunnel; /* borrowed */
    bool has_parsed_head, has_responded, has_queued_head, has_queued_reset;
    bool counts_as_connection;
    struct exchange exchange;
    struct span response_data; /* borrowed from the exchange, until nghttp2 has copied it */
    const struct fields *response_trailers; /* set once the response's body has ended */
    struct timer timer;
};

/* `tunnel` is the connection's scheme, host and port. It must outlast the stream. */
struct h2_server_stream *h2_server_stream_new(struct client *client, nghttp2_session *session,
                                              int32_t id, const struct url *tunnel);
/* Moves the request and the response along. True if the session has something new to send. */
bool h2_server_stream_step(struct h2_server_stream *stream);
/* Whether the stream can be freed. A closed one may still be sending its body to the origin. */
bool h2_server_stream_is_over(struct h2_server_stream *stream);
size_t h2_server_stream_memory(const struct h2_server_stream *stream);
/* Fails the request at the memory limit, and queues a refusal or a reset. */
void h2_server_stream_shed(struct h2_server_stream *stream);
void h2_server_stream_free(struct h2_server_stream *stream);
