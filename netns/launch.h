/*
 * Runs a command in a fenced sandbox.
 *
 *   caller               the host's namespaces
 *     init               PID 1; its user namespace owns the network namespace and the mounts
 *       command          a user namespace below that, so it can change neither
 *
 * The command waits until launch_start(). When it ends, or the caller dies, init exits, and the
 * kernel kills whatever is left and frees the namespaces.
 */
#pragma once

#include <signal.h>

#include "netns/network.h"
#include "netns/view.h"

enum {
    EXIT_POSTERN_FAILED = 125,
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127
};

struct account {
    uid_t uid;
    gid_t gid;
    gid_t *groups;
    size_t group_count;
};

struct launch_plan {
    char **arguments, **environment;
    const struct account *account; /* NULL to stay who we are */
    struct network_plan network;
    struct view view;
    bool needs_sockets; /* add a DOOR_SOCKETS */
};

/*
 * Sets everything up, and adds the sandbox's doors, which the caller owns even on an error. From
 * here on, the caller's signals are blocked, to be passed to the command. NULL on an error.
 */
struct launch *launch_prepare(const struct launch_plan *plan, struct arena *arena,
                              struct doors *doors, struct error *error);
void launch_start(struct launch *launch);
/* Passes on signals and job control. True once the command has ended; false if `fd` is readable. */
bool launch_wait(struct launch *launch, int fd);
/* Kills the sandbox if it still runs. Returns the command's status as a shell would, or -1. */
int launch_end(struct launch *launch);
