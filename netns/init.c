#include "netns/init.h"

#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/privileges.h"
#include "base/system.h"
#include "netns/messages.h"
#include "netns/users.h"

struct init {
    const struct launch_plan *plan;
    const struct inheritance *inheritance;
    int caller, signals, socket_requests;
    pid_t command;
    int to_command; /* until it has started */
};

static bool hand_out_doors(struct init *init, struct error *error)
{
    struct arena arena = {0};
    struct doors doors = {0};
    int ends[2];
    bool done = network_build(&init->plan->network, &arena, &doors, error);

    if (done && init->plan->needs_sockets && (done = channel_open(ends, error))) {
        init->socket_requests = ends[0];
        doors_add(&doors, &arena, (struct door){DOOR_SOCKETS, ends[1]});
    }
    done = done && doors_send(&doors, init->caller, LAUNCH_DOOR, error);
    doors_close(&doors);
    arena_free(&arena);
    return done;
}

/* A copy of the mounts in a lesser user namespace is locked: no mask can be taken off. */
static bool spawn_command(struct init *init, struct error *error)
{
    int ends[2];

    if (!channel_open(ends, error))
        return false;
    init->command = users_fork(CLONE_NEWNS);
    if (init->command == 0)
        command_main(init->plan, init->inheritance, ends[1]);
    if (init->command < 0)
        return error_system(error, "make the command's namespaces");
    close(ends[1]);
    init->to_command = ends[0];
    return users_map(init->command, error) && channel_tell(ends[0], LAUNCH_MAPPED, 0) &&
           launch_expect(ends[0], LAUNCH_READY, error);
}

static bool set_up(struct init *init, struct error *error)
{
    sigset_t all;

    sigfillset(&all);
    /* If the caller has died already, the channel says so. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) != 0 || setpgid(0, 0) != 0 ||
        !system_close_others((int[]){init->caller, init->inheritance->terminal}, 2) ||
        (init->signals = signalfd(-1, &all, SFD_CLOEXEC)) < 0)
        return error_system(error, "start the sandbox's init");
    return launch_expect(init->caller, LAUNCH_MAPPED, error) &&
           (init->plan->keeps_network || hand_out_doors(init, error)) &&
           view_build(&init->plan->view, error) && spawn_command(init, error) &&
           privileges_drop(error);
}

/* A process group outside the sandbox has no number in here. */
static bool has_terminal(const struct init *init)
{
    return tcgetpgrp(init->inheritance->terminal) > 0;
}

static void hand_terminal_over(const struct init *init, bool wanted)
{
    if (wanted)
        tcsetpgrp(init->inheritance->terminal, getpgid(init->command));
}

static void signal_group(const struct init *init, int signal)
{
    pid_t group = getpgid(init->command);

    if (group > 0)
        kill(group == 1 ? 0 : -group, signal); /* -1 would mean every process */
}

static void obey_caller(struct init *init)
{
    struct message message;

    if (!channel_receive(init->caller, &message, NULL))
        _exit(EXIT_POSTERN_FAILED);
    switch (message.kind) {
    case LAUNCH_START:
        hand_terminal_over(init, message.value);
        channel_tell(init->to_command, LAUNCH_START, 0);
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
            channel_tell(init->caller, LAUNCH_YIELDED, 0);
        else
            signal_group(init, message.value);
        break;
    default:
        break;
    }
}

static void report_stop(const struct init *init, int signal)
{
    channel_send(init->caller, &(struct message){LAUNCH_STOPPED, signal, has_terminal(init)}, -1);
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
            channel_tell(init->caller, LAUNCH_KILLED, WTERMSIG(status));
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
        channel_tell(init->caller, LAUNCH_INTERRUPTED, number);
}

static void make_socket(struct init *init)
{
    struct message request;

    if (!channel_receive(init->socket_requests, &request, NULL)) {
        system_close(&init->socket_requests);
        return;
    }
    int fd = socket(request.value == AF_INET ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_NONBLOCK, 0);
    channel_send(init->socket_requests, &request, fd);
    system_close(&fd);
}

void init_main(const struct launch_plan *plan, const struct inheritance *inheritance, int channel)
{
    struct init init = {plan, inheritance, channel, .socket_requests = -1};
    struct error error = {.text = "cannot reach the command"};

    if (!set_up(&init, &error))
        launch_give_up(channel, &error);
    system_silence(STDIN_FILENO);
    system_silence(STDOUT_FILENO);
    channel_tell(channel, LAUNCH_READY, 0);
    for (;;) {
        struct pollfd waits[] = {
            {init.signals, POLLIN}, {init.caller, POLLIN}, {init.socket_requests, POLLIN}};
        poll(waits, COUNT(waits), -1);
        if (waits[0].revents)
            take_signal(&init);
        if (waits[1].revents)
            obey_caller(&init);
        if (waits[2].revents)
            make_socket(&init);
    }
}
