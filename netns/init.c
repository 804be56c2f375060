#include "netns/init.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/kernel_feature.h"
#include "base/privileges.h"
#include "base/system.h"
#include "netns/messages.h"
#include "netns/socket_filter.h"
#include "netns/socket_supervisor.h"
#include "netns/unix_diag.h"
#include "netns/userns.h"

struct init {
    const struct launch_plan *plan;
    const struct inherited_state *inherited;
    int caller, signals, socket_requests;
    pid_t command;
    int to_command; /* until it has started */
    struct socket_supervisor_plan supervisor;
    struct error unsupervised; /* why this system cannot have that supervisor; or empty */
};

/* Adds one end of a new channel as a sandbox fd, and keeps the other. */
static bool add_channel(struct sandbox_fds *sandbox_fds, struct arena *arena,
                        enum sandbox_fd_kind kind, int *ours, struct error *error)
{
    int ends[2];

    if (!ipc_open(ends, error))
        return false;
    *ours = ends[0];
    sandbox_fds_add(sandbox_fds, arena, (struct sandbox_fd){.kind = kind, .fd = ends[1]});
    return kind != SANDBOX_FD_UNIX_REFUSALS || fcntl(ends[1], F_SETFL, O_NONBLOCK) == 0 ||
           error_system(error, "make a socket pair");
}

static bool hand_out_sandbox_fds(struct init *init, struct error *error)
{
    struct arena arena = {0};
    struct sandbox_fds sandbox_fds = {0};
    const struct launch_plan *plan = init->plan;
    bool done =
        (plan->keeps_network || network_build(&plan->network, &arena, &sandbox_fds, error)) &&
        (!plan->needs_sockets ||
         add_channel(&sandbox_fds, &arena, SANDBOX_FD_SOCKETS, &init->socket_requests, error)) &&
        add_channel(&sandbox_fds, &arena, SANDBOX_FD_UNIX_REFUSALS, &init->supervisor.refusals,
                    error) &&
        sandbox_fds_send(&sandbox_fds, init->caller, LAUNCH_SANDBOX_FD, error);

    sandbox_fds_close(&sandbox_fds);
    arena_free(&arena);
    return done;
}

/* In a named sandbox, a socket that another command has bound is the sandbox's own. */
static bool apply_mounts(struct init *init, struct error *error)
{
    struct socket_supervisor_plan *supervisor = &init->supervisor;
    struct mount_plan mounts = init->plan->mounts;
    struct arena arena = {0};

    supervisor->diag = unix_diag_open(&init->unsupervised);
    supervisor->host_run = open("/run", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (init->plan->keeps_network)
        mounts.sockets = find_foreign_sockets(&mounts.sockets, supervisor->diag, &arena);
    bool built = mount_plan_apply(&mounts, supervisor->host_run, error);
    arena_free(&arena);
    return built;
}

/* A chain of filters can have one listener, so EBUSY means that we are under a supervisor. */
static bool await_command(struct init *init, struct error *error)
{
    bool can_supervise =
        init->supervisor.diag >= 0 && socket_filter_can_read(init->command, &init->unsupervised);
    struct ipc_message ready;

    if (!ipc_send_value(init->to_command, LAUNCH_MAPPED, can_supervise) ||
        !launch_receive(init->to_command, LAUNCH_READY, &ready, &init->supervisor.listener, error))
        return false;
    if (ready.value == EBUSY) {
        error_set(&init->unsupervised,
                  "another seccomp supervisor, such as an outer postern, is in use");
    } else if (can_supervise && init->supervisor.listener < 0) {
        errno = ready.value ? ready.value : EMFILE;
        return error_system(error, "install the seccomp filter for Unix sockets") ||
               kernel_feature_advise(error, KERNEL_SECCOMP);
    }
    return true;
}

static bool supervise_sockets(struct init *init, struct error *error)
{
    if (init->supervisor.listener >= 0)
        return socket_supervisor_start(&init->supervisor, error);
    if (!init->plan->is_quiet)
        log_stderr(
            "warning: only the Unix sockets that are found now are closed to the command: %s",
            init->unsupervised.text);
    system_close(&init->supervisor.diag);
    system_close(&init->supervisor.host_run);
    return true;
}

/* A copy of the mounts in a lesser user namespace is locked: no mask can be taken off. */
static bool spawn_command(struct init *init, struct error *error)
{
    int ends[2];

    if (!ipc_open(ends, error))
        return false;
    init->command = userns_fork(CLONE_NEWNS);
    if (init->command == 0)
        command_main(init->plan, init->inherited, ends[1]);
    if (init->command < 0)
        return error_system(error, "make the command's namespaces");
    close(ends[1]);
    init->to_command = ends[0];
    return userns_map_ids(init->command, error) && await_command(init, error);
}

static bool set_up(struct init *init, struct error *error)
{
    sigset_t all;

    sigfillset(&all);
    /* If the caller has died already, the channel says so. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) != 0 || setpgid(0, 0) != 0 ||
        !system_close_others((int[]){init->caller, init->inherited->terminal}, 2) ||
        (init->signals = signalfd(-1, &all, SFD_CLOEXEC)) < 0)
        return error_system(error, "start the sandbox's init");
    return launch_expect(init->caller, LAUNCH_MAPPED, error) && hand_out_sandbox_fds(init, error) &&
           apply_mounts(init, error) && spawn_command(init, error) &&
           supervise_sockets(init, error) && privileges_drop(error);
}

/* A process group outside the sandbox has no number in here. */
static bool has_terminal(const struct init *init)
{
    return tcgetpgrp(init->inherited->terminal) > 0;
}

static void hand_terminal_over(const struct init *init, bool wanted)
{
    if (wanted)
        tcsetpgrp(init->inherited->terminal, getpgid(init->command));
}

static void signal_group(const struct init *init, int signal)
{
    pid_t group = getpgid(init->command);

    if (group > 0)
        kill(group == 1 ? 0 : -group, signal); /* -1 would mean every process */
}

static void obey_caller(struct init *init)
{
    struct ipc_message message;

    if (!ipc_receive(init->caller, &message, NULL))
        _exit(EXIT_POSTERN_FAILED);
    switch (message.kind) {
    case LAUNCH_START:
        hand_terminal_over(init, message.value);
        ipc_send_value(init->to_command, LAUNCH_START, 0);
        system_close(&init->to_command);
        break;
    case LAUNCH_SIGNAL:
        kill(init->command, message.value);
        break;
    case LAUNCH_SIGNAL_GROUP:
        signal_group(init, message.value);
        break;
    case LAUNCH_RESUME:
        hand_terminal_over(init, message.value);
        signal_group(init, SIGCONT);
        break;
    case LAUNCH_YIELD:
        if (has_terminal(init))
            ipc_send_value(init->caller, LAUNCH_YIELDED, 0);
        else
            signal_group(init, message.value);
        break;
    default:
        break;
    }
}

static void report_stop(const struct init *init, int signal)
{
    ipc_send(init->caller,
             &(struct ipc_message){
                 .kind = LAUNCH_STOPPED, .value = signal, .detail = has_terminal(init)},
             -1);
}

static bool is_for_terminal(int signal)
{
    return signal == SIGTTIN || signal == SIGTTOU;
}

static void reap(const struct init *init)
{
    int status;

    for (pid_t child; (child = waitpid(-1, &status, WNOHANG | WUNTRACED | __WALL)) > 0;) {
        if (child != init->command)
            continue;
        if (WIFSIGNALED(status))
            ipc_send_value(init->caller, LAUNCH_KILLED, WTERMSIG(status));
        if (!WIFSTOPPED(status))
            _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
        /*
         * In our own group we get those too, even if it is only a child of the command that stops.
         */
        if (!is_for_terminal(WSTOPSIG(status)) || getpgid(child) != 1)
            report_stop(init, WSTOPSIG(status));
    }
}

static void take_signal(const struct init *init)
{
    struct signalfd_siginfo signal;

    if (read(init->signals, &signal, sizeof(signal)) != sizeof(signal))
        return;
    int number = (int)signal.ssi_signo;
    if (number == SIGCHLD)
        reap(init);
    else if (is_for_terminal(number))
        report_stop(init, number);
    else if (signal.ssi_code == SI_KERNEL && (number == SIGINT || number == SIGQUIT))
        ipc_send_value(init->caller, LAUNCH_INTERRUPTED, number);
}

static void make_socket(struct init *init)
{
    struct ipc_message request;

    if (!ipc_receive(init->socket_requests, &request, NULL)) {
        system_close(&init->socket_requests);
        return;
    }
    int fd = socket(request.value == AF_INET ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_NONBLOCK, 0);
    ipc_send(init->socket_requests, &request, fd);
    system_close(&fd);
}

void init_main(const struct launch_plan *plan, const struct inherited_state *inherited, int channel)
{
    struct init init = {.plan = plan,
                        .inherited = inherited,
                        .caller = channel,
                        .socket_requests = -1,
                        .supervisor = {.mounts = &plan->mounts, .account = plan->account}};
    struct error error = {.text = "cannot reach the command"};

    if (!set_up(&init, &error))
        launch_fail(channel, &error);
    system_silence(STDIN_FILENO);
    system_silence(STDOUT_FILENO);
    ipc_send_value(channel, LAUNCH_READY, 0);
    for (;;) {
        struct pollfd waits[] = {{.fd = init.signals, .events = POLLIN},
                                 {.fd = init.caller, .events = POLLIN},
                                 {.fd = init.socket_requests, .events = POLLIN}};
        poll(waits, COUNT(waits), -1);
        if (waits[0].revents)
            take_signal(&init);
        if (waits[1].revents)
            obey_caller(&init);
        if (waits[2].revents)
            make_socket(&init);
    }
}
