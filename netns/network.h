/* Furnishes the caller's network namespace: loopback, routes, the fence and its sandbox fds. */
#pragma once

#include "base/sandbox_fd.h"
#include "netns/fence.h"

struct network_plan {
    struct fence fence; /* its devices and own addresses are found here */
    uint16_t *host_ports;
    size_t host_port_count;

    /* For FENCE_ATTACHED. */
    bool cuts_connections;
    bool takes_links_down; /* AF_XDP sends past every hook, and CAP_NET_RAW is all it needs */
};

/* It may be done again once the sandbox fds are closed. The caller owns those added, even on an
 * error. */
bool network_build(const struct network_plan *plan, struct arena *arena,
                   struct sandbox_fds *sandbox_fds, struct error *error);
/* Only the fence: after the policy, or the namespace's devices, have changed. */
bool network_install_fence(const struct network_plan *plan, struct error *error);
