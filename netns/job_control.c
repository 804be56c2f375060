#include "netns/job_control.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "base/system.h"
#include "netns/messages.h"

void job_control_open(struct job_control *job)
{
    *job = (struct job_control){.terminal = open("/dev/tty", O_RDWR | O_CLOEXEC), .init = -1};
    /*
     * Another program in a pipeline may need the terminal. There, the command gets it only after it
     * has been stopped by SIGTTIN or SIGTTOU.
     */
    job->wants_terminal = tcgetpgrp(STDIN_FILENO) >= 0 && tcgetpgrp(STDOUT_FILENO) >= 0;
}

static bool is_in_foreground(const struct job_control *job)
{
    return job->terminal >= 0 && tcgetpgrp(job->terminal) == getpgrp();
}

static void take_terminal(const struct job_control *job)
{
    tcsetpgrp(job->terminal, getpgrp());
}

static void start_or_resume(struct job_control *job, enum launch_message kind)
{
    job->was_told_to_stop = false;
    ipc_send_value(job->init, kind, job->wants_terminal && is_in_foreground(job));
}

void job_control_start(struct job_control *job, int init)
{
    job->init = init;
    start_or_resume(job, LAUNCH_START);
}

void job_control_handle_signal(struct job_control *job, const struct signalfd_siginfo *signal)
{
    int number = (int)signal->ssi_signo;
    bool from_terminal = signal->ssi_code == SI_KERNEL;

    /* Ignore SIGCHLD, and signals from this process: SIGPIPE, or one sent to its own group. */
    if (number == SIGCHLD || (!from_terminal && (pid_t)signal->ssi_pid == getpid()))
        return;
    job->was_told_to_stop |= number == SIGTSTP;
    job->was_sent_interrupt |= number == SIGINT && !from_terminal;
    if (number == SIGCONT)
        start_or_resume(job, LAUNCH_RESUME);
    else if (number == SIGTTIN || number == SIGTTOU)
        ipc_send_value(job->init, LAUNCH_YIELD, number);
    else
        ipc_send_value(job->init,
                       from_terminal || number == SIGTSTP ? LAUNCH_SIGNAL_GROUP : LAUNCH_SIGNAL,
                       number);
}

/* Stops until SIGCONT. Returns false if the kernel ignored the stop, as in an orphaned group. */
static bool stop_caller(int signal, bool whole_group)
{
    sigset_t only, pending;

    sigemptyset(&only);
    sigaddset(&only, signal);
    kill(whole_group ? 0 : getpid(), signal);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    sigprocmask(SIG_BLOCK, &only, NULL);
    return sigpending(&pending) == 0 && sigismember(&pending, SIGCONT);
}

static void handle_command_stop(struct job_control *job, int signal, bool has_terminal)
{
    bool lacks_terminal = signal == SIGTTIN || signal == SIGTTOU;

    /* Without a terminal, whoever stopped the command directly will also continue it directly. */
    if (job->terminal < 0 && !job->was_told_to_stop)
        return;
    job->wants_terminal |= lacks_terminal;
    if (has_terminal)
        take_terminal(job);
    if (lacks_terminal && is_in_foreground(job)) {
        start_or_resume(job, LAUNCH_RESUME);
        return;
    }
    if (stop_caller(lacks_terminal ? signal : SIGTSTP, has_terminal || lacks_terminal))
        return;
    if (lacks_terminal) /* for good; the kernel sends SIGHUP to a stopped, orphaned group too */
        ipc_send_value(job->init, LAUNCH_SIGNAL_GROUP, SIGHUP);
    start_or_resume(job, LAUNCH_RESUME);
}

void job_control_handle_message(struct job_control *job, const struct ipc_message *message)
{
    if (message->kind == LAUNCH_STOPPED) {
        handle_command_stop(job, message->value, message->detail);
    } else if (message->kind == LAUNCH_INTERRUPTED) {
        kill(0, message->value); /* a script that runs postern must see Ctrl-C too */
    } else if (message->kind == LAUNCH_KILLED) {
        job->ended_by_ctrl_c = message->value == SIGINT && !job->was_sent_interrupt &&
                               job->terminal >= 0 && getsid(0) != getpid();
    } else if (message->kind == LAUNCH_YIELDED) {
        job->wants_terminal = false;
        take_terminal(job);
        kill(0, SIGCONT);
    }
}

void job_control_close(struct job_control *job)
{
    pid_t foreground = job->terminal >= 0 ? tcgetpgrp(job->terminal) : -1;

    if (foreground > 1 && kill(-foreground, 0) != 0 && errno == ESRCH)
        take_terminal(job);
    system_close(&job->terminal);
}
