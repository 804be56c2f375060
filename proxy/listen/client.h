/*
 * A connection that one of a sandbox's sandbox fds accepted. It goes through phases, each a state
 * machine of its own:
 *
 *   proxy sandbox fd     -> http/server
 *   capture sandbox fd   -> tunnel
 *   forwarded port -> tunnel
 *   http/server    -> tunnel (CONNECT), or tunnel (WebSocket)
 *   tunnel         -> http/server (plain or inspected), http2/server (inspected),
 *                     or tunnel (TLS or tcp://)
 *   any            -> closing
 */
#pragma once

#include "proxy/sandbox/sandbox.h"

enum step {
    STEP_WAIT,  /* until the task is woken */
    STEP_AGAIN, /* the state or the phase has changed */
    STEP_DONE,  /* free the client */
};

/* Connections to a shared listener that have yet to show who they are, oldest first. */
struct unauthenticated_queue {
    TAILQ_HEAD(, client) clients;
    size_t count;
};

struct client {
    struct sandbox *sandbox;
    struct conn *conn;
    const struct pipeline *pipeline; /* the backends and filters for its requests */
    struct task task;
    struct timer timer; /* for the current phase to use */

    int64_t linger_limit;
    size_t stream_count;
    size_t memory; /* that is charged for it */

    /* Who it is, on a shared listener. */
    struct address source;
    uint16_t source_port, listener;
    char login_sha256[SHA256_TEXT];
    struct unauthenticated_queue *queue; /* NULL unless it is in one */
    TAILQ_ENTRY(client) queue_link;
    bool must_shed;
    bool has_pinned;    /* a connection to an origin has been pinned to it */
    bool is_identified; /* it has a request under way, or a tunnel, under that identity */
    bool is_revoked;    /* and a new policy no longer grants it */
    bool is_over_limit; /* of connections, so it gets only a refusal */

    const struct phase *phase;
    void *state;
    LIST_ENTRY(client) link;
};

struct phase {
    enum step (*step)(struct client *client);
    /* The rest may be NULL. */
    void (*free)(void *state);
    /* The bytes that the state holds. */
    size_t (*memory)(const void *state);
    /* Fails its requests for want of memory, says so if the protocol can, and begins to close. */
    enum step (*shed)(struct client *client);
};

/*
 * Takes over `fd`. The sandbox owns the client, which must be given a phase before the loop turns.
 */
struct client *client_new(struct sandbox *sandbox, int fd);
/* Its requests must follow by request_move(). */
void client_move(struct client *client, struct sandbox *sandbox);
/* NULL takes it out of the room that it is in. */
void client_set_queue(struct client *client, struct unauthenticated_queue *queue);
/*
 * Each HTTP/2 stream beyond the first counts as a connection. False, and it is not counted, if the
 * sandbox's limit or its share of the descriptors leaves no room.
 */
bool client_add_stream(struct client *client);
void client_drop_stream(struct client *client);
void client_free(struct client *client);
/*
 * Charges what it holds now. False if it has grown although its sandbox is far over its limit. This
 * is done after each run; a phase in which one read can take much memory calls it sooner.
 */
bool client_measure(struct client *client);
/* Has it end itself at its next run, to free memory. */
void client_shed(struct client *client);

/* These free the current phase's state, so their caller must return their result at once. */

enum step client_enter(struct client *client, const struct phase *phase, void *state);
/*
 * Sends what is left, ends the stream, and reads on until it has arrived, so that no reset destroys
 * the last words. Unless `clean`, TLS gets no close_notify.
 */
enum step client_close(struct client *client, bool clean);
/* Ends with a reset. */
enum step client_abort(struct client *client);

void client_set_timeout(struct client *client, enum timeout timeout);
