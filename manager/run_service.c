#include "manager/run_service.h"

#include <stdlib.h>

#include "manager/notices.h"
#include "proxy/doorman.h"
#include "proxy/trimmer.h"

/* Milliseconds for what the command sent just before it ended. */
enum {
    LAST_WORDS_TIME = 250
};

struct stopper {
    struct task task;
    struct watch channel;
    struct timer last_words;
};

static void on_stop(void *context)
{
    struct stopper *stopper = context;

    if (!stopper->last_words.deadline)
        timer_set(&stopper->last_words, LAST_WORDS_TIME);
}

static void serve_until_stopped(struct service *service, struct sandbox *sandbox)
{
    struct heartbeat_timer heartbeat;
    struct stopper stopper;
    struct trimmer trimmer;

    heartbeat_start(&heartbeat, &sandbox->worker->loop, &service->heartbeats[0]);
    trimmer_start(&trimmer, &sandbox->worker->loop, sandbox->worker->commons);
    task_init(&stopper.task, &sandbox->worker->loop, on_stop, &stopper);
    timer_init(&stopper.last_words, &stopper.task);
    watch_init(&stopper.channel, &stopper.task, service->channel, EV_READ);
    watch_arm(&stopper.channel);
    while (!stopper.channel.fired || (sandbox->client_count && !timer_expired(&stopper.last_words)))
        worker_turn(sandbox->worker);
    watch_stop(&stopper.channel);
    timer_stop(&stopper.last_words);
    trimmer_stop(&trimmer);
    heartbeat_stop(&heartbeat);
}

bool run_service(struct service *service, const void *job, struct error *error)
{
    const struct run_job *run = job;
    struct notices notices = {.print = service_say, .context = service};
    struct meter meter = {0};
    struct worker *worker = worker_new(service->commons, error);

    if (!worker || !service_confine(service, error))
        return false;
    struct sandbox *sandbox =
        sandbox_new(worker, service->commons->identity, service->plan->policy, &meter);
    struct doorman **doormen = memory_new(run->doors->count * sizeof(struct doorman *));
    if (!run->is_quiet)
        sandbox->observer = (struct observer){.notify = notices_report, .context = &notices};
    for (size_t i = 0; i < run->doors->count; i++)
        doormen[i] = doorman_new(sandbox, &run->doors->items[i]);

    serve_until_stopped(service, sandbox);

    for (size_t i = 0; i < run->doors->count; i++)
        doorman_free(doormen[i]);
    free(doormen);
    struct totals totals = sandbox_free(sandbox);
    worker_free(worker);
    service_close(service);
    if (!run->is_quiet)
        notices_sum_up(&notices, &totals, service->plan->log->path, service->chain.head);
    notices_free(&notices);
    return true;
}
