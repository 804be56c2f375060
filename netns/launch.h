/*
 * Runs a command in a fenced sandbox.
 *
 *   caller               the host's namespaces
 *     init               PID 1; its user namespace owns the network namespace and the mounts.
 *                        One of its threads supervises the command's socket calls
 *       command          a user namespace below that, so it can change neither
 *
 * The command waits until launch_start(). When it ends, or the caller dies, init exits, and the
 * kernel kills whatever is left and frees the namespaces.
 */
#pragma once

#include <poll.h>
#include <signal.h>

#include "netns/launch_plan.h"

/*
 * Sets everything up, and adds the sandbox's sandbox fds, which the caller owns even on an error.
 * From here on, the caller's signals are blocked, to be passed to the command. NULL on an error.
 */
struct launch *launch_prepare(const struct launch_plan *plan, struct arena *arena,
                              struct sandbox_fds *sandbox_fds, struct error *error);
void launch_start(struct launch *launch);
/* Passes on signals and job control. True once the command has ended; false if `other` is ready. */
bool launch_wait(struct launch *launch, struct pollfd other);

struct exit_status {
    int status; /* as a shell would give it; -1 if the sandbox was killed */
    bool by_ctrl_c;
};

/* Kills the sandbox if it still runs. */
struct exit_status launch_end(struct launch *launch);
/* A shell breaks off its loop or script only for a child that dies of Ctrl-C, so we then do. */
void launch_reraise_sigint(struct exit_status exit_status);
