/*
 * Job control across the sandbox's wall.
 *
 * The sandbox has process groups of its own, so that it cannot signal the caller's, and because
 * shells misbehave in a group that has no number in their PID namespace. This makes it seem
 * otherwise: the sandbox gets the terminal while we are in the foreground, we stop when the command
 * stops, and it continues when we do.
 */
#pragma once

#include <sys/signalfd.h>

#include "base/ipc.h"

struct job_control {
    int terminal; /* the controlling one, or -1 */
    int init;     /* borrowed: the channel to the sandbox's init */
    bool wants_terminal;
    bool was_told_to_stop, was_sent_interrupt;
    bool ended_by_ctrl_c; /* and a shell may be waiting to see whether we do too */
};

void job_control_open(struct job_control *job);
void job_control_start(struct job_control *job, int init);
/* A signal that we got. */
void job_control_handle_signal(struct job_control *job, const struct signalfd_siginfo *signal);
/* A message from init. */
void job_control_handle_message(struct job_control *job, const struct ipc_message *message);
/* After the sandbox is gone. */
void job_control_close(struct job_control *job);
