/* Carries bytes both ways between two streams, with splice() where neither has TLS. */
#pragma once

#include "proxy/io/conn.h"

struct pipe {
    int read_fd, write_fd;
};

/* A worker's pipes. */
struct pipes {
    struct pipe spare; /* empty, and shared by all its relays */
    size_t held, most; /* by flows; beyond that, bytes are copied */
};

/* Asked before bytes are passed on. If it says no, the relay fails. */
struct quota_hook {
    bool (*charge)(void *context, bool upward, size_t bytes);
    void *context;
};

/* One direction. It has a pipe of its own only while the receiver is behind. */
struct flow {
    struct conn *from, *to; /* borrowed */
    struct pipe pipe;
    size_t in_pipe, discarded;
    bool is_charged; /* what is in the pipe */
    enum io source;  /* IO_OK until `from` has ended */
    enum {
        FLOW_OPEN,
        FLOW_FINISHED,
        FLOW_UNREADABLE,
        FLOW_UNSENDABLE
    } state;
};

struct relay {
    struct flow up, down;
    struct pipes *pipes;
    struct quota_hook quota_hook;
    const struct flow *failed; /* the one from the peer that broke off */
};

void pipe_init(struct pipe *pipe);
void pipe_close(struct pipe *pipe);

void relay_init(struct relay *relay, struct conn *client, struct conn *origin, struct pipes *pipes,
                struct quota_hook quota_hook);
/* IO_WAIT; IO_END once both sides have finished; or IO_FAILED. */
enum io relay_step(struct relay *relay);
void relay_free(struct relay *relay);
