/*
 * The closed list of what a sandbox's init and its caller say to each other. The other children
 * that work in a namespace report their set-up in the same words.
 */
#pragma once

#include "base/ipc.h"
#include "base/sandbox_fd.h"

enum launch_message {
    /* To init. */
    LAUNCH_MAPPED, /* its ids are in place; value, to the command: install the socket filter */
    LAUNCH_START,  /* value: hand the terminal over first */
    LAUNCH_SIGNAL, /* value: the signal, for the command */
    LAUNCH_SIGNAL_GROUP, /* the same, for its process group */
    LAUNCH_RESUME,       /* value: hand the terminal over first */
    LAUNCH_YIELD,        /* value: the signal that told the caller's group it lacks the terminal */

    /* From init. */
    LAUNCH_SANDBOX_FD, /* value: its kind; detail: its port; with the descriptor */
    LAUNCH_READY,  /* from the command: with the filter's listener; or value: errno of installing it
                    */
    LAUNCH_FAILED, /* value: errno; with the text */
    LAUNCH_STOPPED,     /* value: the signal; detail: the sandbox has the terminal */
    LAUNCH_KILLED,      /* value: the signal that the command died of */
    LAUNCH_INTERRUPTED, /* value: the signal that the terminal sent to the sandbox */
    LAUNCH_YIELDED,     /* the sandbox has the terminal, and the caller may take it */
};

/* False, with the error set, unless the next message is of this kind. */
bool launch_expect(int channel, enum launch_message kind, struct error *error);
/* The same, and gives the message, and unless `fd` is NULL its descriptor or -1. */
bool launch_receive(int channel, enum launch_message kind, struct ipc_message *message, int *fd,
                    struct error *error);
/* The same for any number of LAUNCH_SANDBOX_FD, and then LAUNCH_READY. */
bool launch_collect_fds(int channel, struct arena *arena, struct sandbox_fds *sandbox_fds,
                        struct error *error);
_Noreturn void launch_fail(int channel, const struct error *error);
