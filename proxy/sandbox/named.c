#include "proxy/sandbox/named.h"

#include <stdlib.h>

#include "proxy/listen/acceptor.h"
#include "proxy/sandbox/lifecycle.h"
#include "proxy/sandbox/state_file.h"

/* Milliseconds' worth of bytes that a crash can make the limits forget. */
enum {
    SAVE_INTERVAL = 1000
};

struct named_sandbox {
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
    struct named_sandbox *named = context;
    const uint64_t *limits = named->sandbox->policy->limits;

    state_file_save(&named->state_file, &named->usage);
    if (limits[LIMIT_UPLOAD] || limits[LIMIT_DOWNLOAD])
        timer_set(&named->next_save, SAVE_INTERVAL);
}

static void log_change(struct worker *worker, const struct identity *identity, struct record record)
{
    record.identity = identity;
    log_queue_add(&worker->log_queue, &record);
}

struct named_sandbox *named_sandbox_new(struct worker *worker, struct named_sandbox_plan *plan,
                                        struct policy *policy, struct record record)
{
    struct named_sandbox *named =
        memory_new(sizeof(*named) + plan->sandbox_fds.count * sizeof(struct acceptor *));
    struct sandbox *sandbox = sandbox_new(worker, &plan->identity, policy, &named->usage);

    named->sandbox = sandbox;
    sandbox->is_named = true;
    sandbox->search = plan->search;
    sandbox->names.pool = plan->pool;
    if (!state_file_open(&named->state_file, plan->state_file, &sandbox->names, &named->usage)) {
        state_file_close(&named->state_file, &named->usage);
        sandbox_fds_close(&plan->sandbox_fds);
        sandbox_free(sandbox);
        free(named);
        return NULL;
    }
    log_change(worker, &plan->identity, record);
    for (size_t i = 0; i < plan->sandbox_fds.count; i++)
        named->acceptors[named->acceptor_count++] =
            acceptor_new(sandbox, &plan->sandbox_fds.items[i]);
    task_init(&named->task, &worker->loop, save, named);
    timer_init(&named->next_save, &named->task);
    task_wake(&named->task);
    return named;
}

void named_sandbox_reload(struct named_sandbox *named, struct policy *policy, struct record record)
{
    log_change(named->sandbox->worker, named->sandbox->identity, record);
    sandbox_reload(named->sandbox, policy);
    task_wake(&named->task);
}

void named_sandbox_drain(struct named_sandbox *named)
{
    while (named->acceptor_count)
        acceptor_free(named->acceptors[--named->acceptor_count]);
    sandbox_drain(named->sandbox);
}

void named_sandbox_free(struct named_sandbox *named, struct record record)
{
    struct worker *worker = named->sandbox->worker;
    const struct identity *identity = named->sandbox->identity;

    named_sandbox_drain(named);
    sandbox_free(named->sandbox);
    log_change(worker, identity, record);
    state_file_close(&named->state_file, &named->usage);
    timer_stop(&named->next_save);
    task_cancel(&named->task);
    free(named);
}
