/* The worker threads of `serve`. Each command returns once all have obeyed. */
#pragma once

#include "proxy/process/worker.h"
#include "rules/policy.h"

/*
 * Takes over the listeners. The threads are running, but wait for worker_pool_start(). NULL on an
 * error.
 */
struct worker_pool *worker_pool_new(struct proxy_shared *shared, size_t size, struct policy *policy,
                                    const int *listeners, size_t listener_count,
                                    struct error *error);
void worker_pool_start(struct worker_pool *pool);
void worker_pool_reload(struct worker_pool *pool, struct policy *policy);

struct worker_call {
    void (*run)(struct worker *worker, void *context);
    void *context;
};

/* Has one worker run it, on its own thread. */
void worker_pool_call(struct worker_pool *pool, size_t worker, struct worker_call call);
/* Closes the listeners, and each connection once it has nothing under way. */
void worker_pool_drain(struct worker_pool *pool);
/* Ends what is left. Returns once the workers' records have been written. */
void worker_pool_free(struct worker_pool *pool);
