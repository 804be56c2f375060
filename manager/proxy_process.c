#include "manager/proxy_process.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file_broker.h"
#include "base/system.h"
#include "proxy/process/main.h"

/* In milliseconds. */
enum {
    TIMEOUT = 20000, /* for its first record and its last, however slow the log is */
    CHECK_INTERVAL = 100,
    EXIT_TIME = 2000,
    SEND_TIME = 5000,
};

static const struct watchdog_limits SERVING = {.stopped = 2000, .blocked = 4000, .spinning = 30000};
static const struct watchdog_limits STOPPING = {.stopped = 1000, .blocked = 500, .spinning = 3000};

static void kill_as_hung(struct proxy_process *process, const char *how)
{
    process->how_hung = how;
    kill(process->pid, SIGKILL);
}

static bool check(struct proxy_process *process, const struct watchdog_limits *limits)
{
    const char *how = process->how_hung ? process->how_hung
                                        : watchdog_check(&process->watchdog, process->pid,
                                                         process->broker, limits);

    if (how)
        kill_as_hung(process, how);
    return !how;
}

bool proxy_check(struct proxy_process *process)
{
    return check(process, &SERVING);
}

static bool has_message(const struct proxy_process *process)
{
    return poll(&(struct pollfd){.fd = process->channel, .events = POLLIN}, 1, CHECK_INTERVAL) > 0;
}

/* False if the proxy has gone. */
static bool receive(struct proxy_process *process, struct ipc_message *message)
{
    if (!ipc_receive(process->channel, message, NULL))
        return false;
    if (message->kind == PROXY_PRINT)
        log_stderr("%s", message->text);
    return true;
}

bool proxy_read_message(struct proxy_process *process)
{
    struct ipc_message message;

    return receive(process, &message);
}

static bool is_stop_signal_pending(void)
{
    sigset_t pending;

    return sigpending(&pending) == 0 &&
           (sigismember(&pending, SIGTERM) || sigismember(&pending, SIGINT));
}

/*
 * A proxy that we give up on is killed: if it carried out the request later, we would disagree with
 * it about what is in force.
 */
static bool await_answer(struct proxy_process *process, struct error *error)
{
    int64_t deadline = process->deadline;
    struct ipc_message message;

    while (proxy_check(process)) {
        int64_t now = process->watchdog.watched;
        if (deadline == INT64_MAX && is_stop_signal_pending())
            deadline = now + process->drain_time + CHECK_INTERVAL;
        if (now > deadline)
            kill_as_hung(process, "did not answer in time");
        else if (!has_message(process))
            continue;
        else if (!receive(process, &message))
            return error_set(error, "the proxy ended before it answered");
        else if (message.kind != PROXY_PRINT && message.id == process->last_id)
            return message.kind == PROXY_READY || error_set(error, "%s", message.text);
    }
    return error_set(error, "the proxy %s", process->how_hung);
}

bool proxy_ask_with_descriptor(struct proxy_process *process, const struct ipc_message *message,
                               int fd, struct error *error)
{
    struct ipc_message request = *message;

    request.id = ++process->last_id;
    return ipc_send(process->channel, &request, fd) ? await_answer(process, error)
                                                    : error_system(error, "reach the proxy");
}

bool proxy_ask(struct proxy_process *process, const struct ipc_message *message,
               const struct span *content, struct error *error)
{
    int fd = content ? system_memory_file(*content) : -1;
    bool done = fd >= 0 || !content ? proxy_ask_with_descriptor(process, message, fd, error)
                                    : error_system(error, "reach the proxy");

    system_close(&fd);
    return done;
}

bool proxy_drain(struct proxy_process *process)
{
    process->deadline = process->watchdog.watched + process->drain_time + TIMEOUT;
    kill(process->pid, SIGCONT);
    return ipc_send_value(process->channel, PROXY_DRAIN, 0);
}

/* Returns our end of the channel to it, or -1. It ends when that closes. */
static int start_broker(struct proxy_process *process, struct error *error)
{
    int ends[2];

    if (!ipc_open(ends, error))
        return -1;
    if ((process->broker = fork()) == 0)
        file_broker_main(ends[1]);
    system_close(&ends[1]);
    if (process->broker < 0) {
        error_system(error, "start the proxy's file broker");
        system_close(&ends[0]);
    }
    return ends[0];
}

static bool spawn(struct proxy_process *process, const struct proxy_plan *plan, struct error *error)
{
    struct proxy_state proxy = {.plan = plan, .shared = plan->shared, .manager = getpid()};
    struct timeval send_time = {.tv_sec = SEND_TIME / 1000};
    int ends[2];

    if (!proxy_user_find(&proxy.user, error) ||
        !watchdog_init(&process->watchdog, plan->workers + 1, error) ||
        (proxy.broker = start_broker(process, error)) < 0)
        return false;
    if (!ipc_open(ends, error)) {
        system_close(&proxy.broker);
        return false;
    }
    process->channel = ends[0];
    setsockopt(process->channel, SOL_SOCKET, SO_SNDTIMEO, &send_time, sizeof(send_time));
    proxy.channel = ends[1];
    proxy.heartbeats = process->watchdog.heartbeats;
    if ((process->pid = fork()) == 0)
        proxy_main(&proxy);
    system_close(&proxy.channel);
    system_close(&proxy.broker);
    return process->pid > 0 || error_system(error, "start the proxy");
}

/* False if it is still there: a process that waits for a disk outlasts even SIGKILL. */
static bool reap(pid_t child, int *status)
{
    useconds_t waited = 0;

    while (waitpid(child, status, WNOHANG) == 0) {
        useconds_t pause = 50 + waited / 8;
        if (waited > EXIT_TIME * 1000)
            return false;
        usleep(pause);
        waited += pause;
    }
    return true;
}

static void release(struct proxy_process *process)
{
    if (process->broker > 0) {
        kill(process->broker, SIGKILL);
        reap(process->broker, NULL);
    }
    system_close(&process->channel);
    watchdog_free(&process->watchdog);
}

bool proxy_start(struct proxy_process *process, const struct proxy_plan *plan, struct error *error)
{
    struct error ignored;

    *process = (struct proxy_process){
        .channel = -1, .deadline = TIMEOUT, .drain_time = plan->policy->timeouts[TIMEOUT_DRAIN]};
    if (!spawn(process, plan, error)) {
        release(process);
        return false;
    }
    if (await_answer(process, error)) {
        process->deadline = INT64_MAX;
        return true;
    }
    proxy_stop(process, &ignored);
    return false;
}

/* False once it has gone, or is hung. */
static bool await_last_line(struct proxy_process *process)
{
    /* Only if it is stopped: SIGCONT would cancel the stop by which a leak checker attaches. */
    if (watchdog_is_stopped(process->pid))
        kill(process->pid, SIGCONT);
    return (!has_message(process) || proxy_read_message(process)) && check(process, &STOPPING);
}

bool proxy_stop(struct proxy_process *process, struct error *error)
{
    int64_t deadline = process->watchdog.watched + TIMEOUT;
    bool in_time = true;
    int status = 0;

    shutdown(process->channel, SHUT_WR);
    while (await_last_line(process) && (in_time = process->watchdog.watched < deadline))
        ;
    if (!in_time || !reap(process->pid, &status)) {
        kill(process->pid, SIGKILL);
        reap(process->pid, &status);
    }
    release(process);
    if (!in_time)
        return error_set(error, "the proxy could not finish the audit log in time");
    if (process->how_hung)
        return error_set(error, "the proxy %s, and was killed", process->how_hung);
    if (WIFSIGNALED(status))
        return error_set(error, "the proxy died (%s)", strsignal(WTERMSIG(status)));
    return !WEXITSTATUS(status) ||
           error_set(error, "the proxy failed with status %d", WEXITSTATUS(status));
}
