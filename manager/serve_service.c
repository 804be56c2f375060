#include "manager/serve_service.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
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
    struct heartbeat_timer *heartbeats; /* in the order of the service's */
    int spare; /* a descriptor that is closed to make room for one from the manager; or -1 */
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

static void drain(struct foreman *foreman)
{
    if (foreman->metrics)
        metrics_drain(foreman->metrics);
    lodging_drain(foreman->lodging);
    crew_drain(foreman->crew);
    foreman->drain_deadline = foreman->loop.now + foreman->drain_time;
}

/* Sets `*fd` to -1 if it takes it over. */
static bool carry_out(struct foreman *foreman, const struct message *message, int *fd,
                      struct error *error)
{
    struct writer *writer = foreman->service->commons->writer;
    int given = *fd;

    if (message->kind == PROXY_RELOAD)
        return reload(foreman, given, error);
    *fd = -1;
    if (message->kind == PROXY_NEW_LOG)
        writer_switch(writer, given, message->value);
    else if (message->kind == PROXY_NEW_ASIDE)
        writer_switch_aside(writer, (size_t)message->value, given);
    else if (message->kind == PROXY_DRAIN)
        drain(foreman);
    else
        return lodging_obey(foreman->lodging, message, given, error);
    return true;
}

static void obey(struct foreman *foreman)
{
    struct message message;
    struct error error;
    int fd = -1;

    system_close(&foreman->spare);
    if (!channel_receive(foreman->service->channel, &message, &fd)) {
        foreman->is_done = true;
        return;
    }
    if (message.lost_descriptor)
        lodging_abandon_arrival(foreman->lodging);
    bool done =
        message.lost_descriptor
            ? error_set(&error,
                        "the proxy has no descriptors left; raise the server's limit on open files")
            : carry_out(foreman, &message, &fd, &error);
    system_close(&fd);
    service_answer(foreman->service, &message, done ? NULL : &error);
}

static void attend(void *context)
{
    struct foreman *foreman = context;
    const struct commons *commons = foreman->service->commons;

    if (foreman->channel.fired)
        obey(foreman);
    watch_arm(&foreman->channel);
    if (foreman->spare < 0)
        foreman->spare = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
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

static void start_heartbeat(struct worker *worker, void *timer)
{
    heartbeat_start(timer, &worker->loop, ((struct heartbeat_timer *)timer)->heartbeat);
}

static void stop_heartbeat(struct worker *worker, void *timer)
{
    (void)worker;
    heartbeat_stop(timer);
}

static void start_heartbeats(struct foreman *foreman)
{
    struct heartbeat *shared = foreman->service->heartbeats;
    size_t workers = foreman->service->plan->workers;
    struct heartbeat_timer *timers = memory_new((workers + 1) * sizeof(*timers));

    foreman->heartbeats = timers;
    heartbeat_start(&timers[workers], &foreman->loop, &shared[workers]);
    for (size_t i = 0; i < workers; i++) {
        timers[i].heartbeat = &shared[i];
        crew_send(foreman->crew, i, (struct errand){.run = start_heartbeat, .context = &timers[i]});
    }
}

/* Ours is the last, so that a worker that hangs now is noticed. From here on, we await the log. */
static void stop_heartbeats(struct foreman *foreman)
{
    size_t workers = foreman->service->plan->workers;

    for (size_t i = 0; i < workers; i++)
        crew_send(foreman->crew, i,
                  (struct errand){.run = stop_heartbeat, .context = &foreman->heartbeats[i]});
    heartbeat_stop(&foreman->heartbeats[workers]);
    free(foreman->heartbeats);
}

static bool begin(struct foreman *foreman, struct error *error)
{
    struct service *service = foreman->service;
    const struct serve_job *job = foreman->job;

    if (!loop_init(&foreman->loop, error) ||
        !journal_init(&foreman->journal, &foreman->loop, service->commons, error) ||
        !(foreman->crew = crew_new(service->commons, service->plan->workers, service->plan->policy,
                                   job->listeners, job->listener_count, error)))
        return false;
    foreman->spare = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (!service_confine(service, error))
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
    start_heartbeats(foreman);
    return true;
}

bool serve_service(struct service *service, const void *job, struct error *error)
{
    struct foreman foreman = {.service = service,
                              .job = job,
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
    stop_heartbeats(&foreman);
    system_close(&foreman.spare);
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
