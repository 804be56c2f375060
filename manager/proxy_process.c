#include "manager/proxy_process.h"

#include <errno.h>
#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/channel.h"
#include "base/privileges.h"
#include "base/system.h"
#include "manager/notices.h"
#include "proxy/doorman.h"

enum {
    PATIENCE = 10000,       /* milliseconds that we wait for a word from the proxy */
    DRAIN_TIME = 250,       /* for what the command sent just before it ended */
    SPARE_DESCRIPTORS = 32, /* for the loop, the resolver and pipes */
    KEPT_HEAP = 16 * 1024 * 1024,
};

/* To stop the proxy, we close our side of the channel. */
enum {
    PROXY_READY,
    PROXY_FAILED,
    PROXY_SAYS
};

/* The rest of this half runs in the proxy's process. */
struct service {
    const struct proxy_plan *plan;
    int channel;
    struct chain chain;
    struct writer *writer;
    struct worker *worker;
    struct notices notices;

    struct task control;
    struct watch stop;
    struct timer drain;
};

static bool isolate(const struct proxy_plan *plan, int channel, struct error *error)
{
    size_t count = plan->doors->count;
    int *keep = memory_new((count + 2) * sizeof(int));

    for (size_t i = 0; i < count; i++)
        keep[i] = plan->doors->items[i].fd;
    keep[count++] = channel;
    keep[count++] = plan->log->fd;
    /* Its own session keeps the terminal's signals away. All others stay blocked, as inherited. */
    bool done = prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) == 0 && setsid() >= 0 &&
                system_close_others(keep, count) && system_silence(STDIN_FILENO) &&
                system_silence(STDOUT_FILENO);
    if (!done)
        error_system(error, "start the proxy");
    free(keep);
    prctl(PR_SET_NAME, "postern-proxy", 0, 0, 0);
    mallopt(M_TRIM_THRESHOLD, KEPT_HEAP); /* streams free their buffers whenever they are empty */
    return done;
}

static size_t claim_descriptors(size_t doors)
{
    struct rlimit limit = {0};
    rlim_t reserved = SPARE_DESCRIPTORS + doors;

    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    return limit.rlim_cur > 2 * reserved ? limit.rlim_cur - reserved : reserved;
}

static bool log_own_event(struct service *service, struct record record)
{
    struct buffer line = {0};

    record.identity = service->plan->worker.identity;
    record_format(&record, &line);
    bool written = chain_append(&service->chain, buffer_span(&line));
    buffer_free(&line);
    return written;
}

static bool open_service(struct service *service, struct error *error)
{
    const struct proxy_plan *plan = service->plan;
    struct worker_setup setup = plan->worker;

    chain_init(&service->chain, plan->log->fd, plan->log->is_torn, setup.identity);
    if (!log_own_event(service,
                       (struct record){.event = EVENT_START,
                                       .policy_sha256 = plan->policy->sha256,
                                       .mode = plan->policy->observe ? "observe" : "enforce",
                                       .command = plan->command})) {
        errno = service->chain.failure;
        return error_system(error, "write the audit log %s", plan->log->path);
    }
    /* Capabilities belong to a thread, so they go before there is a second one. */
    return privileges_drop(error) &&
           (setup.writer = service->writer = writer_start(&service->chain, error)) &&
           (service->worker = worker_new(&setup, error)) && privileges_confine_proxy(error);
}

static void speak(void *context, const char *line)
{
    const struct service *service = context;

    channel_tell_text(service->channel, PROXY_SAYS, 0, line);
}

static void on_control(void *context)
{
    struct service *service = context;

    if (!service->drain.deadline)
        timer_set(&service->drain, DRAIN_TIME);
}

static struct totals serve(struct service *service, size_t max_descriptors)
{
    const struct proxy_plan *plan = service->plan;
    struct sandbox *sandbox =
        sandbox_new(service->worker, plan->worker.identity, plan->policy, max_descriptors);
    struct doorman **doormen = memory_new(plan->doors->count * sizeof(struct doorman *));

    if (!plan->is_quiet)
        sandbox->observer = (struct observer){notices_report, &service->notices};
    for (size_t i = 0; i < plan->doors->count; i++)
        doormen[i] = doorman_new(sandbox, &plan->doors->items[i]);
    task_init(&service->control, &service->worker->loop, on_control, service);
    timer_init(&service->drain, &service->control);
    watch_init(&service->stop, &service->control, service->channel, EV_READ);
    watch_arm(&service->stop);
    channel_tell(service->channel, PROXY_READY, 0);

    while (!service->stop.fired || (sandbox->client_count && !timer_expired(&service->drain)))
        worker_turn(service->worker);

    watch_stop(&service->stop);
    timer_stop(&service->drain);
    for (size_t i = 0; i < plan->doors->count; i++)
        doorman_free(doormen[i]);
    free(doormen);
    return sandbox_free(sandbox);
}

static void close_service(struct service *service, const struct totals *totals)
{
    const struct proxy_plan *plan = service->plan;
    struct error failure;

    worker_free(service->worker);
    writer_stop(service->writer);
    if (!log_own_event(service, (struct record){.event = EVENT_STOP}) || service->chain.failure) {
        errno = service->chain.failure;
        error_system(&failure, "write all of the audit log %s", plan->log->path);
        speak(service, failure.text);
    }
    if (!plan->is_quiet)
        notices_sum_up(&service->notices, totals, plan->log->path, service->chain.head);
    notices_free(&service->notices);
    chain_free(&service->chain);
}

static _Noreturn void proxy_main(const struct proxy_plan *plan, int channel)
{
    struct service service = {.plan = plan, .channel = channel, .notices = {speak, &service}};
    size_t max_descriptors = claim_descriptors(plan->doors->count);
    struct error error;

    if (!isolate(plan, channel, &error) || !open_service(&service, &error)) {
        channel_tell_text(channel, PROXY_FAILED, 0, error.text);
        _exit(EXIT_FAILURE);
    }
    struct totals totals = serve(&service, max_descriptors);
    close_service(&service, &totals);
    exit(EXIT_SUCCESS);
}

/* The rest runs in the manager. */

static bool speaks_in_time(const struct proxy_process *process)
{
    return poll(&(struct pollfd){process->channel, POLLIN}, 1, PATIENCE) > 0;
}

bool proxy_start(struct proxy_process *process, const struct proxy_plan *plan, struct error *error)
{
    struct message message = {.kind = PROXY_FAILED, .text = "the proxy did not start"};
    int ends[2];

    if (!channel_open(ends, error))
        return false;
    *process = (struct proxy_process){fork(), ends[0]};
    if (process->pid == 0)
        proxy_main(plan, ends[1]);
    system_close(&ends[1]);
    if (process->pid < 0) {
        system_close(&process->channel);
        return error_system(error, "start the proxy");
    }
    if (speaks_in_time(process) && channel_receive(process->channel, &message, NULL) &&
        message.kind == PROXY_READY)
        return true;
    kill(process->pid, SIGKILL);
    proxy_stop(process, error);
    return error_set(error, "%s", message.text);
}

bool proxy_listen(struct proxy_process *process)
{
    struct message message;

    if (!channel_receive(process->channel, &message, NULL))
        return false;
    say("%s", message.text);
    return true;
}

bool proxy_stop(struct proxy_process *process, struct error *error)
{
    bool in_time;
    int status = 0;

    shutdown(process->channel, SHUT_WR);
    while ((in_time = speaks_in_time(process)) && proxy_listen(process))
        ;
    if (!in_time)
        kill(process->pid, SIGKILL);
    waitpid(process->pid, &status, 0);
    system_close(&process->channel);
    if (!in_time)
        return error_set(error, "the proxy could not finish the audit log in time");
    if (WIFSIGNALED(status))
        return error_set(error, "the proxy died (%s), so the sandbox was ended",
                         strsignal(WTERMSIG(status)));
    return !WEXITSTATUS(status) ||
           error_set(error, "the proxy failed with status %d", WEXITSTATUS(status));
}
