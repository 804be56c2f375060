/*
 * A thread of the sandbox's init that answers the calls which netns/socket_filter.h holds. A call
 * that names a Unix socket goes on only if the socket was made in the sandbox, or is shared.
 *
 * The kernel reads the address and looks up the path again afterwards, so a command that changes
 * either in between gets past this. The masks of netns/mounts.h have no such race.
 */
#pragma once

#include "netns/launch_plan.h"

struct socket_supervisor_plan {
    int listener; /* of the filter */
    int diag;     /* from unix_diag_open() */
    int refusals; /* our end of the SANDBOX_FD_UNIX_REFUSALS */
    int host_run; /* the host's /run, which the sandbox's covers */
    const struct mount_plan *mounts;
    const struct account *account; /* the command's; NULL if it is ours */
};

/* Call it before dropping capabilities. The thread keeps what the plan names until init exits. */
bool socket_supervisor_start(const struct socket_supervisor_plan *plan, struct error *error);
