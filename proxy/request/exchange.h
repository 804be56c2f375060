/*
 * One HTTP request and its response, on their way through the filters to a backend and back. The
 * exchange knows nothing of the client's protocol: its user pushes the request's body in, and pulls
 * the response out.
 */
#pragma once

#include <stdalign.h>

#include "proxy/request/filter.h"
#include "proxy/request/request.h"

enum {
    EXCHANGE_STORAGE = 256
};

struct exchange {
    struct request *request; /* borrowed, as is its head */
    const struct head *head;
    bool has_sent_all;

    struct arena arena; /* for the response */
    struct head response;
    struct fields trailers;
    bool has_ended;    /* the whole response has been received */
    bool is_truncated; /* the origin ended TLS without close_notify */

    const struct backend *backend;
    void *backend_state;
    struct filter_slot filters[PIPELINE_MAX_FILTERS];
    size_t filter_count;
    bool has_opened_filters;
    /* Zeroed room for the backend's state, so that a plain request needs no allocation for it. */
    alignas(void *) unsigned char storage[EXCHANGE_STORAGE];
};

/* Gives the request to the first of its client's backends that accepts it. */
void exchange_init(struct exchange *exchange, struct request *request, const struct head *head);
/* The same with a given backend, which must accept the request. */
void exchange_init_with(struct exchange *exchange, struct request *request, const struct head *head,
                        const struct backend *backend);
/* The bytes that the exchange holds, without its request. A zeroed exchange is fine. */
size_t exchange_memory(const struct exchange *exchange);
/* Frees what the exchange holds, and zeroes it. A zeroed exchange is fine. */
void exchange_clear(struct exchange *exchange);

/* Polled. True once the backend has the head, so that the functions for the body may be called. */
bool exchange_open(struct exchange *exchange);
/* Whether the backend can take more of the body now. */
bool exchange_has_room(struct exchange *exchange);
void exchange_send(struct exchange *exchange, struct span data);
void exchange_send_end(struct exchange *exchange, const struct fields *trailers);
/* The client has closed its side of the connection, perhaps to cancel the request. */
void exchange_half_close(struct exchange *exchange, bool clean);
/*
 * IO_OK once all has been sent, and IO_FAILED if the origin takes no more. Even then the origin may
 * have answered early, so the caller goes on receiving.
 */
enum io exchange_flush(struct exchange *exchange);

/* Returns the next part of the response. `*data` is valid until the next call. */
enum response_event exchange_receive(struct exchange *exchange, struct span *data);
/* After RESPONSE_END: whether the origin has answered early, and still takes the request's body. */
bool exchange_is_uploading(struct exchange *exchange);
/* After a 101: the caller takes over the connection to the origin. */
struct conn *exchange_take_conn(struct exchange *exchange);

/* For backends and filters. */

/*
 * A backend calls this when it is about to send the head out of postern, and the filters take part
 * from then on. Returns the head to send, or NULL if the request has failed.
 */
const struct head *exchange_filter_head(struct exchange *exchange);
/* For a backend that wraps those after it: makes the inner exchange, and relays its response. */
void exchange_init_after(struct exchange *exchange, struct request *request,
                         const struct head *head, const struct backend *previous);
enum response_event exchange_receive_inner(struct exchange *exchange, struct exchange *inner,
                                           struct span *data);
/* The next part of the response, from the filters after this one and the backend. */
enum response_event exchange_receive_next(struct filter_slot *slot, struct span *data);
/* Fails the request, and returns RESPONSE_FAILED. */
enum response_event exchange_fail(struct exchange *exchange, enum reason reason,
                                  const char *detail);
