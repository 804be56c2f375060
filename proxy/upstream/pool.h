/*
 * A sandbox's idle connections to origins. No connection is ever shared between sandboxes, and one
 * that is pinned serves only one connection of one client.
 */
#pragma once

#include "proxy/io/conn.h"
#include "proxy/process/shared.h"
#include "rules/url.h"

enum {
    POOL_MAX_IDLE = 512,
    POOL_IDLE_TIMEOUT = 30000
};

struct client;

struct pool {
    struct loop *loop;
    struct task_group *tasks;         /* the sandbox's */
    struct proxy_shared *shared;      /* has the limit for all pools */
    TAILQ_HEAD(idle_list, idle) idle; /* newest first */
    size_t count, memory;
    uint64_t epoch; /* changes with each pool_clear(); older connections are not taken back */
};

/* The protocol state that stays with a connection between exchanges. Only HTTP/2 has any. */
struct upstream_session {
    /* Handles unsolicited frames. Returns false if the connection cannot be reused. */
    bool (*check_idle)(struct upstream_session *session, struct conn *conn);
    /* Queues a GOAWAY, unless an exchange is under way. */
    void (*say_goodbye)(struct upstream_session *session, struct conn *conn);
    size_t (*memory)(const struct upstream_session *session);
    void (*free)(struct upstream_session *session);
};

/* A connection to an origin, and its checked address, unless a parent proxy chose the address. */
struct upstream {
    struct conn *conn;
    struct address address;
    struct upstream_session *session; /* NULL unless it has carried HTTP/2 */
    unsigned peer; /* in the pool: the number of the cache_peer that it goes to, or 0 */
    /* The client that has authenticated this connection, or NULL. It is never dereferenced. */
    const struct client *pinned_to;
};

size_t upstream_memory(struct upstream upstream);
void upstream_free(struct upstream upstream);
/* Closes after a complete exchange. Sends GOAWAY and close_notify if that needs no waiting. */
void upstream_close(struct upstream upstream);

void pool_init(struct pool *pool, struct loop *loop, struct task_group *tasks,
               struct proxy_shared *shared);
/* Closes every connection. The pool stays usable. */
void pool_clear(struct pool *pool);

/* Closes the connections that have been idle for at least this long. */
void pool_close_older(struct pool *pool, int milliseconds);
void pool_close_pinned(struct pool *pool, const struct client *client);
/* Takes over the connection, which must be between messages. */
void pool_put(struct pool *pool, const struct url *origin, struct upstream upstream);

struct pool_need {
    const struct url *origin; /* its scheme, host and port */
    const struct address *addresses;
    size_t count;
    int max_idle; /* milliseconds */
    bool only_http1;
    unsigned peer;
    const struct client *client;
    bool has_pinned; /* the client may have a pinned connection, which it must then get */
};

/* Takes a matching connection out of the pool. Its `conn` is NULL if there is none. */
struct upstream pool_take(struct pool *pool, const struct pool_need *need);
