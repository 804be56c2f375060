#include "manager/serve_service.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/system.h"
#include "manager/sandboxes/lodging.h"
#include "proxy/journal.h"
#include "proxy/trimmer.h"

/* Milliseconds between looks at a failing log, and at whether draining is over. */
enum {
    TICK = 500,
    DRAINING_TICK = 20
};

struct foreman {
    struct service *service;
    const struct serve_job *job;
    struct loop loop;
    struct journal journal;
    struct crew *crew;
    struct lodging *lodging;
    struct metrics *metrics;     /* may be NULL */
    struct record reload_record; /* written again until it gets through */
    char digest[SHA256_TEXT];
    struct receipt receipt;
    int drain_time;
    int64_t drain_deadline; /* 0 until it drains */
    bool is_done;

    struct task task;
    struct watch channel;
    struct timer tick;
    struct trimmer trimmer;
};

static void log_reload(struct foreman *foreman)
{
    receipt_cancel(&foreman->receipt);
    journal_add_awaited(&foreman->journal, &foreman->reload_record, &foreman->receipt,
                        &foreman->task);
    journal_submit(&foreman->journal);
}

static bool reload(struct foreman *foreman, int snapshot_fd, struct error *error)
{
    struct snapshot snapshot = {.is_complete = true};
    struct policy_sources sources = *foreman->job->sources;

    sources.snapshot = &snapshot;
    bool read = system_read(snapshot_fd, SIZE_MAX, &snapshot.files) ||
                error_system(error, "pass the policy to the proxy");
    struct policy *policy = read ? policy_load(&sources, error) : NULL;
    buffer_free(&snapshot.files);
    if (!policy)
        return false;

    foreman->reload_record = service_policy_record(EVENT_RELOAD, policy);
    foreman->reload_record.identity = foreman->service->commons->identity;
    foreman->reload_record.policy_sha256 = memcpy(foreman->digest, policy->sha256, SHA256_TEXT);
    log_reload(foreman);
    crew_reload(foreman->crew, policy);
    lodging_set_policy(foreman->lodging, policy);
    foreman->drain_time = policy->timeouts[TIMEOUT_DRAIN];
    policy_release(policy);
    return true;
}

static void obey(struct foreman *foreman)
{
    struct service *service = foreman->service;
    struct message message;
    struct error error = {0};
    int fd = -1;

    if (!channel_receive(service->channel, &message, &fd)) {
        foreman->is_done = true;
    } else if (message.kind == PROXY_RELOAD) {
        bool reloaded = reload(foreman, fd, &error);
        channel_tell_text(service->channel, reloaded ? PROXY_READY : PROXY_FAILED, 0, error.text);
    } else if (message.kind == PROXY_NEW_LOG && fd >= 0) {
        writer_switch(service->commons->writer, fd, message.value);
        fd = -1;
    } else if (message.kind == PROXY_NEW_ASIDE) {
        writer_switch_aside(service->commons->writer, (size_t)message.value, fd);
        fd = -1;
    } else if (message.kind == PROXY_DRAIN) {
        if (foreman->metrics)
            metrics_drain(foreman->metrics);
        lodging_drain(foreman->lodging);
        crew_drain(foreman->crew);
        foreman->drain_deadline = foreman->loop.now + foreman->drain_time;
    } else {
        lodging_obey(foreman->lodging, &message, fd);
        fd = -1;
    }
    system_close(&fd);
}

static void attend(void *context)
{
    struct foreman *foreman = context;
    const struct commons *commons = foreman->service->commons;

    if (foreman->channel.fired)
        obey(foreman);
    watch_arm(&foreman->channel);
    /* While /readyz fails no traffic may come, and then nothing else would try the log. */
    if (commons->log_is_failing && timer_expired(&foreman->tick))
        journal_retry(&foreman->journal);
    if (!commons->log_is_failing && foreman->receipt.state == RECEIPT_FAILED)
        log_reload(foreman);
    if (foreman->drain_deadline &&
        (!commons->clients || foreman->loop.now > foreman->drain_deadline))
        foreman->is_done = true;
    timer_set(&foreman->tick, foreman->drain_deadline ? DRAINING_TICK : TICK);
}

static bool begin(struct foreman *foreman, struct error *error)
{
    struct service *service = foreman->service;
    const struct serve_job *job = foreman->job;

    if (!loop_init(&foreman->loop, error) ||
        !journal_init(&foreman->journal, &foreman->loop, service->commons, error) ||
        !(foreman->crew = crew_new(service->commons, service->plan->workers, service->plan->policy,
                                   job->listeners, job->listener_count, error)) ||
        !service_confine(service, error))
        return false;
    foreman->lodging = lodging_new(service, foreman->crew);
    if (job->metrics_listener >= 0)
        foreman->metrics =
            metrics_new(&foreman->loop, job->metrics_listener, service->commons, job->history);
    task_init(&foreman->task, &foreman->loop, attend, foreman);
    timer_init(&foreman->tick, &foreman->task);
    watch_init(&foreman->channel, &foreman->task, service->channel, EV_READ);
    task_wake(&foreman->task);
    trimmer_start(&foreman->trimmer, &foreman->loop, service->commons);
    crew_start(foreman->crew);
    return true;
}

bool serve_service(struct service *service, const void *job, struct error *error)
{
    struct foreman foreman = {service, job,
                              .drain_time = service->plan->policy->timeouts[TIMEOUT_DRAIN]};
    char last_words[sizeof("stopped; the audit log's head is ") + SHA256_TEXT];

    if (!begin(&foreman, error))
        return false;
    while (!foreman.is_done) {
        journal_submit(&foreman.journal);
        loop_turn(&foreman.loop);
    }
    trimmer_stop(&foreman.trimmer);
    lodging_free(foreman.lodging);
    crew_free(foreman.crew);
    if (foreman.metrics)
        metrics_free(foreman.metrics);
    watch_stop(&foreman.channel);
    timer_stop(&foreman.tick);
    journal_free(&foreman.journal);
    loop_free(&foreman.loop);
    service_close(service);
    snprintf(last_words, sizeof(last_words), "stopped; the audit log's head is %s",
             service->chain.head);
    service_say(service, last_words);
    return true;
}
