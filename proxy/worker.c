#include "proxy/worker.h"

#include <stdlib.h>

#include "base/system.h"
#include "rules/squid/config.h"

enum {
    ADDRESS_RETRY_DELAY = 100, /* milliseconds */
    EBB_TICK = 500,
    HIGH_PEAK = 256, /* clients */
};

static void follow_network(void *context)
{
    struct worker *worker = context;
    struct error ignored; /* until a reading succeeds, every address is refused */
    unsigned changes = machine_rewatch(worker->address_changes);

    watch_arm(&worker->address_watch);
    if (worker->machine.unknown)
        changes |= CHANGE_INTERFACE;
    if ((changes & CHANGE_INTERFACE) && !machine_read(&worker->machine, &ignored))
        timer_set(&worker->address_retry, ADDRESS_RETRY_DELAY);
    route_monitor_note(&worker->routes, changes);
}

static void note_peak(struct worker *worker)
{
    size_t clients = worker->commons->clients;

    if (clients < HIGH_PEAK || clients <= worker->peak)
        return;
    if (!worker->peak)
        timer_set(&worker->ebb_tick, EBB_TICK);
    worker->peak = clients;
}

/* A certificate made at a peak is in fifty pieces among the buffers, and each holds its page. */
static void await_ebb(void *context)
{
    struct worker *worker = context;

    if (2 * worker->commons->clients >= worker->peak) {
        timer_set(&worker->ebb_tick, EBB_TICK);
        return;
    }
    tls_context_forget_leaves(&worker->tls);
    worker->commons->wants_trim = true;
    worker->peak = 0;
}

struct worker *worker_new(struct commons *commons, struct error *error)
{
    struct worker *worker = memory_new(sizeof(*worker));

    worker->address_changes = machine_watch(false, error);
    if (worker->address_changes < 0 || !machine_read(&worker->machine, error) ||
        !loop_init(&worker->loop, error) ||
        !journal_init(&worker->journal, &worker->loop, commons, error)) {
        system_close(&worker->address_changes);
        machine_free(&worker->machine);
        loop_free(&worker->loop);
        free(worker);
        return NULL;
    }
    worker->machine.listeners = commons->listeners;
    worker->machine.listener_count = commons->listener_count;
    worker->commons = commons;
    worker->dns_client = dns_client_new(&worker->loop);
    worker->resolver = resolver_new(&worker->loop, worker->dns_client);
    route_monitor_init(&worker->routes, &worker->loop, &worker->machine, worker->dns_client,
                       worker->resolver);
    worker->tls = (struct tls_context){.authority = commons->authority, .roots = commons->roots};
    worker->pipes.most = commons->max_pipes_each;
    pipe_init(&worker->pipes.spare);
    pace_init(&worker->pace);
    reclaimer_start(&worker->reclaimer, worker);
    task_init(&worker->ebb_task, &worker->loop, await_ebb, worker);
    timer_init(&worker->ebb_tick, &worker->ebb_task);

    task_init(&worker->address_task, &worker->loop, follow_network, worker);
    timer_init(&worker->address_retry, &worker->address_task);
    watch_init(&worker->address_watch, &worker->address_task, worker->address_changes, EV_READ);
    watch_arm(&worker->address_watch);
    return worker;
}

void worker_follow(struct worker *worker, const struct policy *policy)
{
    tls_context_extend_roots(&worker->tls, policy->extra_roots);
    dns_client_use_servers(worker->dns_client, policy->squid ? policy->squid->name_servers : NULL);
}

void worker_turn(struct worker *worker)
{
    journal_submit(&worker->journal);
    loop_turn(&worker->loop);
    pace_count_turn(&worker->pace, worker->loop.now);
    note_peak(worker);
    reclaimer_watch(&worker->reclaimer);
}

void worker_free(struct worker *worker)
{
    reclaimer_stop(&worker->reclaimer);
    journal_free(&worker->journal);
    route_monitor_free(&worker->routes);
    resolver_free(worker->resolver);
    dns_client_free(worker->dns_client);
    tls_context_free(&worker->tls);
    pipe_close(&worker->pipes.spare);
    watch_stop(&worker->address_watch);
    timer_stop(&worker->address_retry);
    timer_stop(&worker->ebb_tick);
    task_cancel(&worker->ebb_task);
    system_close(&worker->address_changes);
    machine_free(&worker->machine);
    loop_free(&worker->loop);
    free(worker);
}
