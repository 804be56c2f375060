/*
 * The backend that sends a request to its origin, on a pooled connection or a new one.
 *
 *   routing -> connecting -> awaiting the head -> in the body
 *                   ^               |
 *                   +---------------+  once, if a pooled connection turns out to be dead
 */
#pragma once

#include "proxy/http1/body.h"
#include "proxy/request/exchange.h"
#include "proxy/upstream/connect.h"

extern const struct backend ORIGIN_BACKEND;

/* The backend's state. Only this file, http1/origin.c and http2/origin.c use what follows. */
struct origin {
    struct exchange *exchange;
    const struct head *head; /* as the filters have left it */
    enum {
        ORIGIN_ROUTING,
        ORIGIN_CONNECTING,
        ORIGIN_AWAITING_HEAD,
        ORIGIN_IN_BODY
    } state;
    bool may_retry, was_stream_refused, needs_http1;
    const struct origin_protocol *protocol;
    struct connector connector;
    uint64_t pool_epoch;

    /* For HTTP/1 only. */
    struct scanner scanner;
    struct body body;
    bool is_half_closed, ends_cleanly;
};

/* One version of HTTP, towards the origin. The functions are as in struct backend. */
struct origin_protocol {
    void (*send_head)(struct origin *origin);
    bool (*has_room)(struct origin *origin);
    void (*send)(struct origin *origin, struct span data);
    void (*send_end)(struct origin *origin, const struct fields *trailers);
    void (*half_close)(struct origin *origin, bool clean);
    enum io (*flush)(struct origin *origin);
    enum response_event (*receive)(struct origin *origin, struct span *data);
};

extern const struct origin_protocol HTTP1_PROTOCOL, HTTP2_PROTOCOL;

/* The connection is gone. The request is sent again if that is safe, and otherwise fails. */
enum response_event origin_lose_connection(struct origin *origin, const char *detail);
