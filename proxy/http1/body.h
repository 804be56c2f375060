/* Takes the framing off an HTTP/1 body, piece by piece. */
#pragma once

#include "proxy/http1/parse.h"

enum {
    HTTP_MAX_CHUNK_LINE = 1024
};

enum body_step {
    BODY_DATA,
    BODY_NEED_MORE, /* it needs more input */
    BODY_END,
    BODY_ERROR, /* scanner.error says how */
};

struct body {
    const struct head *head; /* borrowed, as is the arena that gets the trailers */
    struct arena *arena;
    enum {
        AT_DATA,
        AT_CHUNK_SIZE,
        AT_CHUNK_END,
        AT_TRAILERS,
        AT_END
    } place;
    uint64_t left;
    struct scanner scanner;
    struct fields trailers;
};

void body_init(struct body *body, const struct head *head, struct arena *arena);
/*
 * Returns the next step. `*data` points into `in`, from which it has been consumed. A body that is
 * delimited by closing the connection never gives BODY_END.
 */
enum body_step body_next(struct body *body, struct buffer *in, struct span *data);
