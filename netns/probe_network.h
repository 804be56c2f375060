/*
 * A throw-away machine and its network, for `postern probe`. No device joins them to the real ones.
 *
 *   host                            outside
 *   LINK_GUEST, PROBE_NETWORK_HOST6 ----- LINK_GATEWAY, PROBE_NETWORK_GATEWAY6
 *                                   PROBE_NETWORK_ORIGIN
 */
#pragma once

#include "base/address.h"
#include "netns/mounts.h"

/* From the ranges that are set access log for documentation. */
static const struct address PROBE_NETWORK_ORIGIN = {.family = AF_INET, .bytes = {203, 0, 113, 10}};
static const struct address PROBE_NETWORK_GATEWAY6 = {.family = AF_INET6,
                                                      .bytes = {0x20, 0x01, 0x0d, 0xb8, [15] = 1}};
static const struct address PROBE_NETWORK_HOST6 = {.family = AF_INET6,
                                                   .bytes = {0x20, 0x01, 0x0d, 0xb8, [15] = 2}};

/* Empty at first, and the working directory. */
#define PROBE_NETWORK_SCRATCH "/tmp"

struct probe_network {
    int host, outside; /* network namespaces */
    bool has_ipv6;
};

typedef bool probe_network_work(const struct probe_network *network, void *job,
                                struct error *error);

/*
 * Does the work in a child on the probe network's host, with our ids and every capability over the
 * probe network. Whatever the work starts or mounts is gone when it ends, or when we do.
 */
bool probe_network_run(const struct mount_plan *mounts, probe_network_work *work, void *job,
                       struct error *error);
/* In a child of the work: leaves it with the capabilities that its user has on a real host. */
bool probe_network_become_user(struct error *error);
