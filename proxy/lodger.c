#include "proxy/lodger.h"

#include <stdlib.h>

#include "proxy/doorman.h"
#include "proxy/ledger.h"

/* Milliseconds' worth of bytes that a crash can make the limits forget. */
enum {
    SAVE_INTERVAL = 1000
};

struct lodger {
    struct sandbox *sandbox;
    struct meter meter;
    struct ledger ledger;
    struct task task;
    struct timer next_save;
    size_t doorman_count;
    struct doorman *doormen[];
};

static void save(void *context)
{
    struct lodger *lodger = context;
    const uint64_t *limits = lodger->sandbox->policy->limits;

    ledger_save(&lodger->ledger, &lodger->meter);
    if (limits[LIMIT_UPLOAD] || limits[LIMIT_DOWNLOAD])
        timer_set(&lodger->next_save, SAVE_INTERVAL);
}

static void log_news(struct worker *worker, const struct identity *identity, struct record news)
{
    news.identity = identity;
    journal_add(&worker->journal, &news);
}

struct lodger *lodger_new(struct worker *worker, struct lodger_plan *plan, struct policy *policy,
                          struct record news)
{
    struct lodger *lodger =
        memory_new(sizeof(*lodger) + plan->doors.count * sizeof(struct doorman *));
    struct sandbox *sandbox = sandbox_new(worker, &plan->identity, policy, &lodger->meter);

    lodger->sandbox = sandbox;
    sandbox->is_named = true;
    sandbox->search = plan->search;
    sandbox->names.pool = plan->pool;
    if (!ledger_open(&lodger->ledger, plan->ledger, &sandbox->names, &lodger->meter)) {
        ledger_close(&lodger->ledger, &lodger->meter);
        doors_close(&plan->doors);
        sandbox_free(sandbox);
        free(lodger);
        return NULL;
    }
    log_news(worker, &plan->identity, news);
    for (size_t i = 0; i < plan->doors.count; i++)
        lodger->doormen[lodger->doorman_count++] = doorman_new(sandbox, &plan->doors.items[i]);
    task_init(&lodger->task, &worker->loop, save, lodger);
    timer_init(&lodger->next_save, &lodger->task);
    task_wake(&lodger->task);
    return lodger;
}

void lodger_reload(struct lodger *lodger, struct policy *policy, struct record news)
{
    log_news(lodger->sandbox->worker, lodger->sandbox->identity, news);
    sandbox_reload(lodger->sandbox, policy);
    task_wake(&lodger->task);
}

void lodger_drain(struct lodger *lodger)
{
    while (lodger->doorman_count)
        doorman_free(lodger->doormen[--lodger->doorman_count]);
    sandbox_drain(lodger->sandbox);
}

void lodger_free(struct lodger *lodger, struct record news)
{
    struct worker *worker = lodger->sandbox->worker;
    const struct identity *identity = lodger->sandbox->identity;

    lodger_drain(lodger);
    sandbox_free(lodger->sandbox);
    log_news(worker, identity, news);
    ledger_close(&lodger->ledger, &lodger->meter);
    timer_stop(&lodger->next_save);
    task_cancel(&lodger->task);
    free(lodger);
}
