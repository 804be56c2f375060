#include "proxy/process/reclaim.h"

#include "proxy/listen/client.h"
#include "proxy/registry/index_cache.h"
#include "proxy/sandbox/memory_budget.h"

enum {
    TICK = 100,              /* milliseconds */
    STALE_CONNECTION = 1000, /* milliseconds in the pool */
    NEGLIGIBLE = 256 * 1024, /* a worker that holds less does not tick */
};

static void shrink_caches(struct sandbox *sandbox)
{
    size_t used = sandbox->usage->memory, target = memory_budget_limit(sandbox) / 2;
    bool is_urgent = memory_budget_pressure(sandbox) >= PRESSURE_REFUSE;

    if (used <= target)
        return;
    pool_close_older(&sandbox->pool, is_urgent ? 0 : STALE_CONNECTION);
    if (sandbox->index_cache)
        index_cache_evict(sandbox->index_cache, used - target, is_urgent);
    sandbox_measure(sandbox);
}

/*
 * The largest first, to a little below the limit, so that this is not needed again at once. Small
 * ones are spared: the rest of the memory is then on other workers.
 */
static void close_connections(struct sandbox *sandbox)
{
    size_t used = sandbox->usage->memory, target = memory_budget_limit(sandbox) / 8 * 7;
    size_t half_mean = used / 2 / (sandbox->usage->connections + 1);
    size_t largest = 0, freed = 0;
    struct client *client;

    LIST_FOREACH (client, &sandbox->clients, link) {
        largest = client->memory > largest ? client->memory : largest;
        freed += client->must_shed ? client->memory : 0;
    }
    for (size_t size = largest; size > half_mean; size /= 2)
        LIST_FOREACH (client, &sandbox->clients, link) {
            if (used <= target + freed)
                return;
            if (client->must_shed || client->memory <= size / 2)
                continue;
            freed += client->memory;
            client_shed(client);
        }
}

static void reclaim(void *context)
{
    struct reclaimer *reclaimer = context;
    struct sandbox *sandbox;
    size_t heaviest = 0;

    timer_stop(&reclaimer->tick);
    reclaimer->last_run = reclaimer->task.loop->now;
    LIST_FOREACH (sandbox, &reclaimer->worker->sandboxes, link) {
        sandbox_measure(sandbox);
        shrink_caches(sandbox);
        if (memory_budget_pressure(sandbox) >= PRESSURE_CLOSE && sandbox->usage->memory > heaviest)
            heaviest = sandbox->usage->memory;
    }
    /* What the heaviest give back may be enough to raise the limits of the rest. */
    LIST_FOREACH (sandbox, &reclaimer->worker->sandboxes, link)
        if (memory_budget_pressure(sandbox) >= PRESSURE_CLOSE &&
            sandbox->usage->memory >= heaviest / 2)
            close_connections(sandbox);
}

void reclaimer_start(struct reclaimer *reclaimer, struct worker *worker)
{
    *reclaimer = (struct reclaimer){.worker = worker};
    task_init(&reclaimer->task, &worker->loop, reclaim, reclaimer);
    timer_init(&reclaimer->tick, &reclaimer->task);
}

void reclaimer_watch(struct reclaimer *reclaimer)
{
    if (!reclaimer->tick.deadline && reclaimer->worker->memory > NEGLIGIBLE)
        timer_set(&reclaimer->tick, TICK);
}

/* At most once a turn, since it goes through all of a sandbox's connections. */
void reclaimer_wake(struct reclaimer *reclaimer)
{
    if (reclaimer->last_run != reclaimer->task.loop->now)
        task_wake(&reclaimer->task);
}

void reclaimer_stop(struct reclaimer *reclaimer)
{
    timer_stop(&reclaimer->tick);
    task_cancel(&reclaimer->task);
}
