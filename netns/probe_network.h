/*
 * A temporary pair of network namespaces for `postern probe`, joined by a veth pair. One plays the
 * host, and the other the outside world. No device connects them to the real network.
 *
 *   host     LINK_GUEST, PROBE_NETWORK_HOST6
 *   outside  LINK_GATEWAY, PROBE_NETWORK_GATEWAY6, PROBE_NETWORK_ORIGIN
 */
#pragma once

#include "base/address.h"
#include "netns/mounts.h"

/* These addresses are reserved for documentation (RFC 5737 and RFC 3849). */
static const struct address PROBE_NETWORK_ORIGIN = {.family = AF_INET, .bytes = {203, 0, 113, 10}};
static const struct address PROBE_NETWORK_GATEWAY6 = {.family = AF_INET6,
                                                      .bytes = {0x20, 0x01, 0x0d, 0xb8, [15] = 1}};
static const struct address PROBE_NETWORK_HOST6 = {.family = AF_INET6,
                                                   .bytes = {0x20, 0x01, 0x0d, 0xb8, [15] = 2}};

/* A fresh tmpfs, which is also the working directory. */
#define PROBE_NETWORK_SCRATCH "/tmp"

struct probe_network {
    int host, outside; /* network namespaces */
    bool has_ipv6;
};

typedef bool probe_network_work(const struct probe_network *network, void *job,
                                struct error *error);

/*
 * Calls `work` in a child in the `host` namespace. The child has the caller's ids, and every
 * capability over the two namespaces. Its processes and mounts are gone when it ends, or when the
 * caller dies.
 */
bool probe_network_run(const struct mount_plan *mounts, probe_network_work *work, void *job,
                       struct error *error);
/* For a child of `work`: drops the capabilities that its user would not have on a real host. */
bool probe_network_become_user(struct error *error);
