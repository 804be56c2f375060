/*
 * One request's stream to its origin, and the response's way back. It knows nothing of the client's
 * protocol: its user pushes the request's body in, and pulls the response out.
 *
 *   at the gate -> connecting -> awaiting the head -> in the body -> ended
 *                       ^               |
 *                       +---------------+  once, if a pooled connection turns out to be dead
 */
#pragma once

#include "proxy/http1/body.h"
#include "proxy/upstream/connect.h"

enum response_event {
    RESPONSE_WAIT,
    RESPONSE_INTERIM, /* `response` is a 1xx */
    RESPONSE_HEAD,    /* `response` is the final head; after a 101, take the stream */
    RESPONSE_DATA,
    RESPONSE_END,    /* `body.trailers` has any */
    RESPONSE_FAILED, /* the request's `failure` says why */
};

struct exchange {
    struct request *request; /* borrowed, as is its head */
    const struct head *head;
    enum {
        AT_GATE,
        CONNECTING,
        AWAITING_HEAD,
        IN_BODY,
        ENDED
    } state;

    struct registry_handler *handler; /* for a registry, in place of a connection */
    struct span page;                 /* or what is left to send of one of our own */
    bool is_local;                    /* it is one of those two */
    struct secret_filter *secrets;    /* for a host that has secrets */
    bool has_ended;                   /* the body has, but for what the secret filter held back */
    struct connector connector;
    const struct backend_ops *backend;
    uint64_t pool_epoch;
    bool may_retry, stream_refused, needs_http1, has_sent_all;

    struct arena arena; /* for the response */
    struct head response;
    struct body body;
    enum io ending; /* how the origin's stream ended, if that is what ended the exchange */

    /* For HTTP/1 only. */
    struct scanner scanner;
    bool is_half_closed, ends_cleanly;
};

void exchange_init(struct exchange *exchange, struct request *request, const struct head *head);
/* For a registry handler's own exchange, which goes to the origin whatever that is. */
void exchange_init_subrequest(struct exchange *exchange, struct request *request,
                              const struct head *head);
/* The bytes that it holds, without its request. A zeroed exchange is fine. */
size_t exchange_memory(const struct exchange *exchange);
/* Pools the connection if it can be used again. A zeroed exchange is fine. */
void exchange_clear(struct exchange *exchange);

/* Goes through the gate and connects, as far as it can. True once the head is on its way. */
bool exchange_open(struct exchange *exchange);

/* Whether the origin can take more of the body now. */
bool exchange_has_room(struct exchange *exchange);
void exchange_send(struct exchange *exchange, struct span data);
void exchange_send_end(struct exchange *exchange, const struct fields *trailers);
/* The client has closed its side, perhaps to cancel. The origin is told as nearly as it can be. */
void exchange_half_close(struct exchange *exchange, bool clean);
void exchange_flush(struct exchange *exchange);

/* After RESPONSE_END: whether the origin has answered early, and still takes the rest of the body.
 */
bool exchange_is_uploading(struct exchange *exchange);

/* `*data` is valid until the next call. */
enum response_event exchange_receive(struct exchange *exchange, struct span *data);
struct conn *exchange_take_conn(struct exchange *exchange);

/* How an exchange speaks to its origin: HTTP/1.1 or HTTP/2. */
struct backend_ops {
    void (*send_head)(struct exchange *exchange);
    bool (*has_room)(struct exchange *exchange);
    void (*send)(struct exchange *exchange, struct span data);
    void (*send_end)(struct exchange *exchange, const struct fields *trailers);
    void (*half_close)(struct exchange *exchange, bool clean);
    /* IO_OK once all has gone; IO_FAILED if the origin takes no more. */
    enum io (*flush)(struct exchange *exchange);
    enum response_event (*receive)(struct exchange *exchange, struct span *data);
};

extern const struct backend_ops HTTP1_BACKEND, HTTP2_BACKEND;

/* For a backend's `receive` to return. */
enum response_event exchange_fail(struct exchange *exchange, enum reason reason,
                                  const char *detail);
/* The origin is gone. The request is sent again if that is safe. */
enum response_event exchange_lose_origin(struct exchange *exchange, const char *detail);
