/*
 * A backend answers a request: the origin, a package registry's handler, or the status pages.
 * proxy/extensions.c lists them. Each takes the request through proxy/request/gate.h itself, since
 * only it knows whether a lookup is needed.
 */
#pragma once

#include "proxy/http/message.h"
#include "proxy/io/conn.h"

struct exchange;

enum response_event {
    RESPONSE_WAIT,
    RESPONSE_AGAIN,   /* only from a backend: it has made progress, and is called again at once */
    RESPONSE_INTERIM, /* the exchange's `response` is a 1xx */
    RESPONSE_HEAD,    /* `response` is the final head; after a 101, take the connection */
    RESPONSE_DATA,
    RESPONSE_END,    /* the exchange's `trailers` are set, if there are any */
    RESPONSE_FAILED, /* the request's `failure` says why */
};

/* See the functions of the same names in proxy/request/exchange.h. */
struct backend {
    /* Returns the backend's private state, or NULL to leave the request to the next backend. */
    void *(*accept)(struct exchange *exchange);
    enum response_event (*receive)(struct exchange *exchange, struct span *data);

    /* The rest may be NULL. Without `open`, a backend is open at once. */
    bool (*open)(struct exchange *exchange);
    bool (*has_room)(struct exchange *exchange);
    void (*send)(struct exchange *exchange, struct span data);
    void (*send_end)(struct exchange *exchange, const struct fields *trailers);
    void (*half_close)(struct exchange *exchange, bool clean);
    enum io (*flush)(struct exchange *exchange);
    struct conn *(*take_conn)(struct exchange *exchange);
    size_t (*memory)(const struct exchange *exchange);
    void (*free)(struct exchange *exchange);
};
