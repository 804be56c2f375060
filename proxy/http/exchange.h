/*
 * One request's trip to its origin, and the response's way back. It knows nothing of the client's
 * protocol: its user pushes the request's body in, and pulls the response out.
 *
 *   at the gate -> connecting -> awaiting the head -> in the body -> ended
 *                       ^               |
 *                       +---------------+  once, if a pooled connection turns out to be dead
 */
#pragma once

#include "proxy/http/body.h"
#include "proxy/upstream/connect.h"

enum part {
    PART_WAIT,
    PART_INTERIM, /* `response` is a 1xx */
    PART_HEAD,    /* `response` is the final head; after a 101, take the stream */
    PART_DATA,
    PART_END,    /* `body.trailers` has any */
    PART_FAILED, /* the request's `failure` says why */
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

    struct connector connector;
    unsigned pool_epoch;
    bool may_retry;
    bool has_sent_all, is_half_closed, ends_cleanly;

    struct arena arena; /* for the response */
    struct scanner scanner;
    struct head response;
    struct body body;
    enum io ending; /* how the origin's stream ended, if that is what ended the exchange */
};

void exchange_init(struct exchange *exchange, struct request *request, const struct head *head);
/* Pools the connection if it can be used again. A zeroed exchange is fine. */
void exchange_clear(struct exchange *exchange);

/* Goes through the gate and connects, as far as it can. True once the head is on its way. */
bool exchange_open(struct exchange *exchange);

/* Whether the origin can take more of the body now. */
bool exchange_has_room(struct exchange *exchange);
void exchange_send(struct exchange *exchange, struct span data);
void exchange_send_end(struct exchange *exchange, const struct fields *trailers);
/* The client has closed its side, perhaps to cancel. The origin is told in the same way. */
void exchange_half_close(struct exchange *exchange, bool clean);
void exchange_flush(struct exchange *exchange);

/* After PART_END: whether the origin has answered early, and still takes the rest of the body. */
bool exchange_is_uploading(struct exchange *exchange);

/* `*data` is valid until the next call. */
enum part exchange_receive(struct exchange *exchange, struct span *data);
struct stream *exchange_take_stream(struct exchange *exchange);
