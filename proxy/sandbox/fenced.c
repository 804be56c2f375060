#include "proxy/sandbox/fenced.h"

#include <stdlib.h>

#include "proxy/listen/acceptor.h"
#include "proxy/sandbox/lifecycle.h"
#include "proxy/sandbox/state_file.h"

/* Milliseconds between saves of the usage. A crash forgets the bytes since the last one. */
enum {
    SAVE_INTERVAL = 1000
};

struct fenced_sandbox {
    struct sandbox *sandbox;
    struct usage usage;
    struct state_file state_file;
    struct task task;
    struct timer next_save;
    size_t acceptor_count;
    struct acceptor *acceptors[];
};

static void save(void *context)
{
    struct fenced_sandbox *fenced = context;
    const uint64_t *limits = fenced->sandbox->policy->limits;

    if (!fenced->sandbox->is_named)
        return;
    state_file_save(&fenced->state_file, &fenced->usage);
    if (limits[LIMIT_UPLOAD] || limits[LIMIT_DOWNLOAD])
        timer_set(&fenced->next_save, SAVE_INTERVAL);
}

static void log_change(struct worker *worker, const struct identity *identity, struct record record)
{
    record.identity = identity;
    log_queue_add(&worker->log_queue, &record);
}

struct fenced_sandbox *fenced_sandbox_new(struct worker *worker, struct fenced_sandbox_plan *plan,
                                          struct policy *policy, struct record record)
{
    struct fenced_sandbox *fenced =
        memory_new(sizeof(*fenced) + plan->sandbox_fds.count * sizeof(struct acceptor *));
    struct sandbox *sandbox = sandbox_new(worker, &plan->identity, policy, &fenced->usage);

    fenced->sandbox = sandbox;
    sandbox->is_named = plan->is_named;
    sandbox->observer = plan->observer;
    sandbox->search = plan->search;
    sandbox->names.pool = plan->pool;
    if (plan->is_named &&
        !state_file_open(&fenced->state_file, plan->state_file, &sandbox->names, &fenced->usage)) {
        state_file_close(&fenced->state_file, &fenced->usage);
        sandbox_fds_close(&plan->sandbox_fds);
        sandbox_free(sandbox);
        free(fenced);
        return NULL;
    }
    if (plan->is_named)
        log_change(worker, &plan->identity, record);
    for (size_t i = 0; i < plan->sandbox_fds.count; i++)
        fenced->acceptors[fenced->acceptor_count++] =
            acceptor_new(sandbox, &plan->sandbox_fds.items[i]);
    task_init(&fenced->task, &worker->loop, save, fenced);
    timer_init(&fenced->next_save, &fenced->task);
    task_wake(&fenced->task);
    return fenced;
}

void fenced_sandbox_reload(struct fenced_sandbox *fenced, struct policy *policy,
                           struct record record)
{
    log_change(fenced->sandbox->worker, fenced->sandbox->identity, record);
    sandbox_reload(fenced->sandbox, policy);
    task_wake(&fenced->task);
}

void fenced_sandbox_drain(struct fenced_sandbox *fenced)
{
    while (fenced->acceptor_count)
        acceptor_free(fenced->acceptors[--fenced->acceptor_count]);
    sandbox_drain(fenced->sandbox);
}

struct totals fenced_sandbox_free(struct fenced_sandbox *fenced, struct record record)
{
    struct worker *worker = fenced->sandbox->worker;
    const struct identity *identity = fenced->sandbox->identity;
    bool is_named = fenced->sandbox->is_named;

    fenced_sandbox_drain(fenced);
    struct totals totals = sandbox_free(fenced->sandbox);
    if (is_named) {
        log_change(worker, identity, record);
        state_file_close(&fenced->state_file, &fenced->usage);
    }
    timer_stop(&fenced->next_save);
    task_cancel(&fenced->task);
    free(fenced);
    return totals;
}
