#include "proxy/process/run_loop.h"

#include <stdlib.h>

#include "proxy/listen/acceptor.h"
#include "proxy/process/heap_trim.h"
#include "proxy/process/notices.h"
#include "proxy/sandbox/lifecycle.h"
#include "proxy/sandbox/reclaim.h"

/* Milliseconds for what the command sent just before it ended. */
enum {
    GRACE_TIME = 250
};

struct stopper {
    struct task task;
    struct watch channel;
    struct timer grace_timer;
};

static void on_stop(void *context)
{
    struct stopper *stopper = context;

    if (!stopper->grace_timer.deadline)
        timer_set(&stopper->grace_timer, GRACE_TIME);
}

static void serve_until_stopped(struct proxy_state *proxy, struct sandbox *sandbox)
{
    struct heartbeat_timer heartbeat;
    struct stopper stopper;
    struct heap_trim heap_trim;

    heartbeat_start(&heartbeat, &sandbox->worker->loop, &proxy->heartbeats[0]);
    heap_trim_start(&heap_trim, &sandbox->worker->loop, sandbox->worker->shared);
    task_init(&stopper.task, &sandbox->worker->loop, on_stop, &stopper);
    timer_init(&stopper.grace_timer, &stopper.task);
    watch_init(&stopper.channel, &stopper.task, proxy->channel, EV_READ);
    watch_arm(&stopper.channel);
    while (!stopper.channel.fired ||
           (sandbox->client_count && !timer_expired(&stopper.grace_timer)))
        worker_turn(sandbox->worker);
    watch_stop(&stopper.channel);
    timer_stop(&stopper.grace_timer);
    heap_trim_stop(&heap_trim);
    heartbeat_stop(&heartbeat);
}

bool proxy_run_loop(struct proxy_state *proxy, const void *job, struct error *error)
{
    const struct run_job *run = job;
    struct notices notices = {.print = proxy_print, .context = proxy};
    struct usage usage = {0};
    struct worker *worker = worker_new(proxy->shared, reclaim_memory, error);

    if (!worker || !proxy_confine(proxy, error))
        return false;
    struct sandbox *sandbox =
        sandbox_new(worker, proxy->shared->identity, proxy->plan->policy, &usage);
    struct acceptor **acceptors = memory_new(run->sandbox_fds->count * sizeof(struct acceptor *));
    if (!run->is_quiet)
        sandbox->observer = (struct observer){.notify = notices_report, .context = &notices};
    for (size_t i = 0; i < run->sandbox_fds->count; i++)
        acceptors[i] = acceptor_new(sandbox, &run->sandbox_fds->items[i]);

    serve_until_stopped(proxy, sandbox);

    for (size_t i = 0; i < run->sandbox_fds->count; i++)
        acceptor_free(acceptors[i]);
    free(acceptors);
    struct totals totals = sandbox_free(sandbox);
    worker_free(worker);
    proxy_close_log(proxy);
    if (!run->is_quiet)
        notices_print_summary(&notices, &totals, proxy->plan->log->path, proxy->chain.head);
    notices_free(&notices);
    return true;
}
