/* A backend and filters for an exchange. They follow a script, and record how they are called. */
#pragma once

#include "tests/fuzz/fixture.h"

enum fake_call {
    CALL_NONE,
    CALL_SEND_HEAD,
    CALL_SEND,
    CALL_SEND_END,
    CALL_RECEIVE,
};

struct fake_filter {
    bool declines;           /* to take part in the exchange */
    enum fake_call fails_in; /* the call in which it fails the request */
};

struct fakes {
    /* The script. The backend sends the body in pieces of `piece_size`, and waits before each. */
    struct fake_filter filters[PIPELINE_MAX_FILTERS];
    struct head interim; /* unless its status is 0 */
    struct head response;
    struct span body;
    size_t piece_size;
    struct fields trailers;
    bool backend_fails; /* after the body, instead of ending it */

    /*
     * Each call adds a word such as "a.send ". The filters are a to d, and the backend is z. A
     * filter adds "receive" when a part of the response has reached it.
     */
    struct buffer trace;
    const struct head *sent_head;
    struct buffer sent_body;

    /* What the client has got from fakes_receive_all(). */
    struct head received_interim, received_head;
    struct buffer received_body;

    bool has_waited, has_sent_interim, has_sent_head;
};

extern struct fakes fakes;

/* Gives the fixture the fake backend and that many fake filters. The script may be set later. */
void fakes_init(struct fixture *fixture, size_t filter_count);
void fakes_free(void);
/* Pulls the response as a server does. Returns RESPONSE_END or RESPONSE_FAILED. */
enum response_event fakes_receive_all(struct fixture *fixture, struct exchange *exchange);

/* Appends the compressed data. `format` is "gzip", "zlib", or else it is raw deflate. */
void fakes_compress(struct span format, struct span data, struct buffer *out);
