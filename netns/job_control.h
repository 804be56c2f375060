/*
 * Makes shell job control work across the sandbox's PID namespace. This code runs in the caller.
 *
 * The sandbox has its own process groups, so that it cannot signal the caller's group, and because
 * shells misbehave in a group that has no id in their PID namespace. The two must still act as one
 * job: the sandbox gets the terminal while the caller is in the foreground, the caller stops when
 * the command stops, and the command continues when the caller does.
 */
#pragma once

#include <sys/signalfd.h>

#include "base/ipc.h"

struct job_control {
    int terminal; /* the controlling terminal, or -1 */
    int init;     /* borrowed: the channel to the sandbox's init */
    bool wants_terminal;
    bool was_told_to_stop, was_sent_interrupt;
    bool ended_by_ctrl_c; /* and a shell may expect the caller to die of SIGINT too */
};

void job_control_open(struct job_control *job);
void job_control_start(struct job_control *job, int init);
/* Handles a signal that the caller has received. */
void job_control_handle_signal(struct job_control *job, const struct signalfd_siginfo *signal);
/* Handles a message from init. */
void job_control_handle_message(struct job_control *job, const struct ipc_message *message);
/* Call this after the sandbox is gone. It takes the terminal back if the sandbox had it. */
void job_control_close(struct job_control *job);
