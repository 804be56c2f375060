#include "proxy/process/control.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/system.h"
#include "proxy/process/heap_trim.h"
#include "proxy/process/log_queue.h"
#include "proxy/sandbox/table.h"

/* Milliseconds between looks at a failing log, and at whether draining is over. */
enum {
    TICK = 500,
    DRAINING_TICK = 20
};

struct control_loop {
    struct proxy_state *proxy;
    const struct serve_job *job;
    struct loop loop;
    struct log_queue log_queue;
    struct worker_pool *pool;
    struct sandbox_table *table;
    struct metrics *metrics;     /* may be NULL */
    struct record reload_record; /* written again until it gets through */
    char digest[SHA256_TEXT];
    struct log_ack log_ack;
    int drain_time;
    int64_t drain_deadline; /* 0 until it drains */
    bool is_done;

    struct task task;
    struct watch channel;
    struct timer tick;
    struct heap_trim heap_trim;
    struct heartbeat_timer *heartbeats; /* in the order of the service's */
    int spare; /* a descriptor that is closed to make room for one from the manager; or -1 */
};

static void log_reload(struct control_loop *control)
{
    log_ack_cancel(&control->log_ack);
    log_queue_add_awaited(&control->log_queue, &control->reload_record, &control->log_ack,
                          &control->task);
    log_queue_submit(&control->log_queue);
}

static bool reload(struct control_loop *control, int snapshot_fd, struct error *error)
{
    struct snapshot snapshot = {.is_complete = true};
    struct policy_sources sources = *control->job->sources;

    sources.snapshot = &snapshot;
    bool read = system_read(snapshot_fd, SIZE_MAX, &snapshot.files) ||
                error_system(error, "pass the policy to the proxy");
    struct policy *policy = read ? policy_load(&sources, error) : NULL;
    buffer_free(&snapshot.files);
    if (!policy)
        return false;

    control->reload_record = proxy_policy_record(EVENT_RELOAD, policy);
    control->reload_record.identity = control->proxy->shared->identity;
    control->reload_record.policy_sha256 = memcpy(control->digest, policy->sha256, SHA256_TEXT);
    log_reload(control);
    worker_pool_reload(control->pool, policy);
    sandbox_table_set_policy(control->table, policy);
    control->drain_time = policy->timeouts[TIMEOUT_DRAIN];
    policy_unref(policy);
    return true;
}

static void drain(struct control_loop *control)
{
    if (control->metrics)
        metrics_drain(control->metrics);
    sandbox_table_drain(control->table);
    worker_pool_drain(control->pool);
    control->drain_deadline = control->loop.now + control->drain_time;
}

/* Sets `*fd` to -1 if it takes it over. */
static bool carry_out(struct control_loop *control, const struct ipc_message *message, int *fd,
                      struct error *error)
{
    struct writer *writer = control->proxy->shared->writer;
    int given = *fd;

    if (message->kind == PROXY_RELOAD)
        return reload(control, given, error);
    *fd = -1;
    if (message->kind == PROXY_NEW_LOG)
        writer_switch(writer, given, message->value);
    else if (message->kind == PROXY_NEW_ACCESS_LOG)
        writer_switch_access_log(writer, (size_t)message->value, given);
    else if (message->kind == PROXY_DRAIN)
        drain(control);
    else
        return sandbox_table_handle_message(control->table, message, given, error);
    return true;
}

static void obey(struct control_loop *control)
{
    struct ipc_message message;
    struct error error;
    int fd = -1;

    system_close(&control->spare);
    if (!ipc_receive(control->proxy->channel, &message, &fd)) {
        control->is_done = true;
        return;
    }
    if (message.lost_descriptor)
        sandbox_table_drop_pending(control->table);
    bool done =
        message.lost_descriptor
            ? error_set(&error,
                        "the proxy has no descriptors left; raise the server's limit on open files")
            : carry_out(control, &message, &fd, &error);
    system_close(&fd);
    proxy_reply(control->proxy, &message, done ? NULL : &error);
}

static void attend(void *context)
{
    struct control_loop *control = context;
    const struct proxy_shared *shared = control->proxy->shared;

    if (control->channel.fired)
        obey(control);
    watch_arm(&control->channel);
    if (control->spare < 0)
        control->spare = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    /* While /readyz fails no traffic may come, and then nothing else would try the log. */
    if (shared->log_is_failing && timer_expired(&control->tick))
        log_queue_retry(&control->log_queue);
    if (!shared->log_is_failing && control->log_ack.state == LOG_ACK_FAILED)
        log_reload(control);
    if (control->drain_deadline &&
        (!shared->clients || control->loop.now > control->drain_deadline))
        control->is_done = true;
    timer_set(&control->tick, control->drain_deadline ? DRAINING_TICK : TICK);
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

static void start_heartbeats(struct control_loop *control)
{
    struct heartbeat *shared = control->proxy->heartbeats;
    size_t workers = control->proxy->plan->workers;
    struct heartbeat_timer *timers = memory_new((workers + 1) * sizeof(*timers));

    control->heartbeats = timers;
    heartbeat_start(&timers[workers], &control->loop, &shared[workers]);
    for (size_t i = 0; i < workers; i++) {
        timers[i].heartbeat = &shared[i];
        worker_pool_call(control->pool, i,
                         (struct worker_call){.run = start_heartbeat, .context = &timers[i]});
    }
}

/* Ours is the last, so that a worker that hangs now is noticed. From here on, we await the log. */
static void stop_heartbeats(struct control_loop *control)
{
    size_t workers = control->proxy->plan->workers;

    for (size_t i = 0; i < workers; i++)
        worker_pool_call(
            control->pool, i,
            (struct worker_call){.run = stop_heartbeat, .context = &control->heartbeats[i]});
    heartbeat_stop(&control->heartbeats[workers]);
    free(control->heartbeats);
}

static bool begin(struct control_loop *control, struct error *error)
{
    struct proxy_state *proxy = control->proxy;
    const struct serve_job *job = control->job;

    if (!loop_init(&control->loop, error) ||
        !log_queue_init(&control->log_queue, &control->loop, proxy->shared, error) ||
        !(control->pool = worker_pool_new(proxy->shared, proxy->plan->workers, proxy->plan->policy,
                                          job->listeners, job->listener_count, error)))
        return false;
    control->spare = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (!proxy_confine(proxy, error))
        return false;
    control->table = sandbox_table_new(proxy, control->pool);
    if (job->metrics_listener >= 0)
        control->metrics = metrics_new(&control->loop, job->metrics_listener, proxy->shared,
                                       job->manager_counters);
    task_init(&control->task, &control->loop, attend, control);
    timer_init(&control->tick, &control->task);
    watch_init(&control->channel, &control->task, proxy->channel, EV_READ);
    task_wake(&control->task);
    heap_trim_start(&control->heap_trim, &control->loop, proxy->shared);
    worker_pool_start(control->pool);
    start_heartbeats(control);
    return true;
}

bool proxy_serve_loop(struct proxy_state *proxy, const void *job, struct error *error)
{
    struct control_loop control = {
        .proxy = proxy, .job = job, .drain_time = proxy->plan->policy->timeouts[TIMEOUT_DRAIN]};
    char last_words[sizeof("stopped; the audit log's head is ") + SHA256_TEXT];

    if (!begin(&control, error))
        return false;
    while (!control.is_done) {
        log_queue_submit(&control.log_queue);
        loop_turn(&control.loop);
    }
    heap_trim_stop(&control.heap_trim);
    sandbox_table_free(control.table);
    stop_heartbeats(&control);
    system_close(&control.spare);
    worker_pool_free(control.pool);
    if (control.metrics)
        metrics_free(control.metrics);
    watch_stop(&control.channel);
    timer_stop(&control.tick);
    log_queue_free(&control.log_queue);
    loop_free(&control.loop);
    proxy_close_log(proxy);
    snprintf(last_words, sizeof(last_words), "stopped; the audit log's head is %s",
             proxy->chain.head);
    proxy_print(proxy, last_words);
    return true;
}
