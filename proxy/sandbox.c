#include "proxy/sandbox.h"

#include <stdlib.h>

#include "proxy/budget.h"
#include "proxy/gate.h"
#include "proxy/packages/pantry.h"

/* Milliseconds between the counts of a sandbox that has used its share of the log's disk. */
enum {
    SPARING_FLOOD_PERIOD = 60000
};

static void end_flood_period(void *context)
{
    struct sandbox *sandbox = context;

    timer_stop(&sandbox->flood_timer);
    log_share_charge(sandbox, journal_add_counts(&sandbox->worker->journal, &sandbox->flood));
}

struct sandbox *sandbox_new(struct worker *worker, const struct identity *identity,
                            struct policy *policy, struct meter *meter)
{
    struct sandbox *sandbox = memory_new(sizeof(*sandbox));

    sandbox->worker = worker;
    LIST_INSERT_HEAD(&worker->sandboxes, sandbox, link);
    task_group_init(&sandbox->tasks, &worker->loop);
    sandbox->identity = identity;
    sandbox->policy = policy_hold(policy);
    sandbox->names.pool = policy->pool;
    sandbox->meter = meter;
    sandbox->socket_source = -1;
    pthread_mutex_init(&sandbox->denials.lock, NULL);
    pool_init(&sandbox->pool, &worker->loop, &sandbox->tasks, worker->commons);
    task_init(&sandbox->flood_task, &worker->loop, end_flood_period, sandbox);
    timer_init(&sandbox->flood_timer, &sandbox->flood_task);
    return sandbox;
}

void sandbox_reload(struct sandbox *sandbox, struct policy *policy)
{
    struct policy *old = sandbox->policy;
    struct request *request;

    sandbox->policy = policy_hold(policy);
    pool_clear(&sandbox->pool);
    LIST_FOREACH (request, &sandbox->requests, link)
        gate_reconsider(request);
    policy_release(old);
}

void sandbox_drain(struct sandbox *sandbox)
{
    struct client *client;

    sandbox->is_draining = true;
    LIST_FOREACH (client, &sandbox->clients, link)
        task_wake(&client->task);
}

struct totals sandbox_free(struct sandbox *sandbox)
{
    sandbox->is_closing = true;
    while (!LIST_EMPTY(&sandbox->clients))
        client_free(LIST_FIRST(&sandbox->clients));
    pool_clear(&sandbox->pool);
    end_flood_period(sandbox);
    task_cancel(&sandbox->flood_task);
    names_free(&sandbox->names);
    denials_free(&sandbox->denials);
    pantry_release(sandbox->pantry);
    budget_charge(sandbox, &sandbox->memory, 0);
    task_group_clear(&sandbox->tasks);
    LIST_REMOVE(sandbox, link);
    policy_release(sandbox->policy);

    struct totals totals = sandbox->totals;
    free(sandbox);
    return totals;
}

void sandbox_measure(struct sandbox *sandbox)
{
    budget_charge(sandbox, &sandbox->memory,
                  sizeof(*sandbox) + sandbox->pool.memory + log_share_queued(sandbox) +
                      (sandbox->pantry ? sandbox->pantry->kept : 0) +
                      names_memory(&sandbox->names) + arena_memory(&sandbox->flood.arena) +
                      table_memory(&sandbox->flood.by_facts) +
                      sandbox->denials.count * sizeof(struct denial));
}

bool sandbox_has_its_share(const struct sandbox *sandbox)
{
    const struct commons *commons = sandbox->worker->commons;

    return sandbox->meter->connections + commons->clients > commons->max_clients;
}

void sandbox_stamp(struct sandbox *sandbox, struct record *record)
{
    record->identity = sandbox->identity;
    sandbox->totals.bytes_sent += record->bytes_sent;
    record->id = ++sandbox->worker->commons->last_id;
    commons_count(sandbox->worker->commons, record);
}

void sandbox_log(struct sandbox *sandbox, const struct record *record)
{
    log_share_charge(sandbox, journal_add(&sandbox->worker->journal, record));
}

void sandbox_log_awaited(struct sandbox *sandbox, const struct record *record,
                         struct receipt *receipt, struct task *task)
{
    log_share_charge(sandbox,
                     journal_add_awaited(&sandbox->worker->journal, record, receipt, task));
}

void sandbox_note(struct sandbox *sandbox, struct record *record)
{
    bool only_counts = log_share_is_spent(sandbox);
    int period = only_counts ? SPARING_FLOOD_PERIOD : FLOOD_PERIOD;
    int64_t deadline = sandbox->flood_timer.deadline;

    sandbox_stamp(sandbox, record);
    if (!deadline || deadline > sandbox->worker->loop.now + period)
        timer_set(&sandbox->flood_timer, period);
    if (only_counts)
        flood_count(&sandbox->flood, record);
    else if (flood_admit(&sandbox->flood, record))
        sandbox_log(sandbox, record);
}

void sandbox_notify(struct sandbox *sandbox, enum verdict verdict,
                    const struct explanation *explanation)
{
    sandbox->totals.refused += verdict == VERDICT_DENY;
    if (verdict == VERDICT_DENY)
        denials_add(sandbox_denials(sandbox), sandbox->identity->sandbox, explanation);
    if (sandbox->observer.notify)
        sandbox->observer.notify(sandbox->observer.context, verdict, explanation);
}

struct denials *sandbox_denials(struct sandbox *sandbox)
{
    return sandbox->lobby ? &sandbox->worker->commons->denials : &sandbox->denials;
}

/*
 * Nobody hands a gateway's client a new one when the proxy restarts, so its own must never change.
 */
const char *sandbox_placeholder(const struct sandbox *sandbox, const struct secret *secret,
                                char text[PLACEHOLDER_TEXT])
{
    return secret_placeholder(secret, sandbox->lobby ? "" : sandbox->identity->instance, text);
}

enum verdict decision_verdict(const struct decision *decision)
{
    if (decision->answer == ANSWER_DENY)
        return VERDICT_DENY;
    return decision->reason == REASON_NO_RULE ? VERDICT_WOULD_DENY : VERDICT_ALLOW;
}

void decision_to_record(const struct decision *decision, struct record *record)
{
    record->verdict = decision_verdict(decision);
    record->reason = decision->reason;
    record->rule = decision->rule ? decision->rule->source : NULL;
    record->detail = decision->detail;
}
