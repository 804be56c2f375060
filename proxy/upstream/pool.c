#include "proxy/upstream/pool.h"

#include <stdlib.h>

#include "base/memory.h"

struct idle {
    struct pool *pool;
    struct upstream upstream;
    enum scheme scheme;
    struct host host;
    uint16_t port;
    int64_t since;
    size_t memory;

    struct task task;
    struct timer timer;
    TAILQ_ENTRY(idle) link;
};

size_t upstream_memory(struct upstream upstream)
{
    return conn_memory(upstream.conn) +
           (upstream.session ? upstream.session->memory(upstream.session) : 0);
}

void upstream_free(struct upstream upstream)
{
    if (upstream.session)
        upstream.session->free(upstream.session);
    conn_free(upstream.conn);
}

void upstream_close(struct upstream upstream)
{
    struct conn *conn = upstream.conn;

    if (conn && conn->tls && !conn_backlog(conn)) {
        if (upstream.session)
            upstream.session->say_goodbye(upstream.session, conn);
        conn_finish(conn, true);
    }
    upstream_free(upstream);
}

static struct upstream release(struct idle *idle)
{
    struct upstream upstream = idle->upstream;

    TAILQ_REMOVE(&idle->pool->idle, idle, link);
    idle->pool->count--;
    idle->pool->memory -= idle->memory;
    idle->pool->shared->idle--;
    timer_stop(&idle->timer);
    task_cancel(&idle->task);
    free(idle);
    return upstream;
}

/* The connection uses the entry's task until it is closed, so the entry is freed last. */
static void close_idle(struct idle *idle)
{
    upstream_close(idle->upstream);
    release(idle);
}

/* A connection is not reused if the origin has closed it, or has sent unsolicited data. */
static bool is_quiet(struct upstream upstream)
{
    if (upstream.conn->route.is_in_doubt)
        return false;
    if (upstream.session)
        return upstream.session->check_idle(upstream.session, upstream.conn);
    return conn_fill(upstream.conn) == IO_WAIT && !buffer_length(&upstream.conn->in);
}

static void measure(struct idle *idle)
{
    idle->pool->memory -= idle->memory;
    idle->memory = sizeof(*idle) + upstream_memory(idle->upstream);
    idle->pool->memory += idle->memory;
}

static void check(void *context)
{
    struct idle *idle = context;

    if (timer_expired(&idle->timer) || !is_quiet(idle->upstream))
        close_idle(idle);
    else
        measure(idle);
}

void pool_init(struct pool *pool, struct loop *loop, struct task_group *tasks,
               struct proxy_shared *shared)
{
    *pool = (struct pool){
        .loop = loop, .tasks = tasks, .shared = shared, .epoch = ++shared->last_epoch};
    TAILQ_INIT(&pool->idle);
}

void pool_close_older(struct pool *pool, int milliseconds)
{
    for (struct idle *idle = TAILQ_FIRST(&pool->idle), *next; idle; idle = next) {
        next = TAILQ_NEXT(idle, link);
        if (pool->loop->now - idle->since >= milliseconds)
            close_idle(idle);
    }
}

void pool_close_pinned(struct pool *pool, const struct client *client)
{
    for (struct idle *idle = TAILQ_FIRST(&pool->idle), *next; idle; idle = next) {
        next = TAILQ_NEXT(idle, link);
        if (idle->upstream.pinned_to == client)
            close_idle(idle);
    }
}

void pool_clear(struct pool *pool)
{
    pool->epoch = ++pool->shared->last_epoch;
    pool_close_older(pool, 0);
}

void pool_put(struct pool *pool, const struct url *origin, struct upstream upstream)
{
    if (!is_quiet(upstream)) {
        upstream_close(upstream);
        return;
    }
    struct idle *idle = memory_new(sizeof(*idle));
    *idle = (struct idle){.pool = pool,
                          .upstream = upstream,
                          .scheme = origin->scheme,
                          .host = origin->host,
                          .port = origin->port,
                          .since = pool->loop->now};
    task_init(&idle->task, pool->loop, check, idle);
    task_set_group(&idle->task, pool->tasks);
    timer_init(&idle->timer, &idle->task);
    timer_set(&idle->timer, POOL_IDLE_TIMEOUT);
    conn_move(upstream.conn, &idle->task);
    TAILQ_INSERT_HEAD(&pool->idle, idle, link);
    measure(idle);
    pool->count++;
    pool->shared->idle++;
    /* A sandbox keeps no more idle connections than are then left for all the others. */
    if (pool->count + pool->shared->idle > pool->shared->max_idle || pool->count > POOL_MAX_IDLE)
        close_idle(TAILQ_LAST(&pool->idle, idle_list));
}

static bool meets_need(const struct idle *idle, const struct pool_need *need)
{
    const struct url *origin = need->origin;

    if (idle->port != origin->port || idle->upstream.peer != need->peer ||
        idle->scheme != origin->scheme || !host_equal(&idle->host, &origin->host) ||
        (idle->pool->loop->now - idle->since > need->max_idle && !idle->upstream.pinned_to) ||
        (need->only_http1 && idle->upstream.session))
        return false;
    for (size_t i = 0; i < need->count; i++)
        if (address_equal(&idle->upstream.address, &need->addresses[i]))
            return true;
    return !need->count && !idle->upstream.address.family;
}

static struct idle *find(struct pool *pool, const struct pool_need *need,
                         const struct client *pinned_to)
{
    struct idle *idle;

    /* If an entry's task is ready, the origin has sent something, and may have closed. */
    TAILQ_FOREACH (idle, &pool->idle, link)
        if (idle->upstream.pinned_to == pinned_to && !idle->task.is_ready && meets_need(idle, need))
            return idle;
    return NULL;
}

struct upstream pool_take(struct pool *pool, const struct pool_need *need)
{
    struct idle *idle = need->has_pinned ? find(pool, need, need->client) : NULL;

    if (!idle)
        idle = find(pool, need, NULL);
    return idle ? release(idle) : (struct upstream){0};
}
