/*
 * A throw-away machine and its network, for `postern probe`. No device joins them to the real ones.
 *
 *   host                            outside
 *   LINK_GUEST, REPLICA_HOST6 ----- LINK_GATEWAY, REPLICA_GATEWAY6
 *                                   REPLICA_ORIGIN
 */
#pragma once

#include "base/address.h"
#include "netns/view.h"

/* From the ranges that are set aside for documentation. */
static const struct address REPLICA_ORIGIN = {.family = AF_INET, .bytes = {203, 0, 113, 10}};
static const struct address REPLICA_GATEWAY6 = {.family = AF_INET6,
                                                .bytes = {0x20, 0x01, 0x0d, 0xb8, [15] = 1}};
static const struct address REPLICA_HOST6 = {.family = AF_INET6,
                                             .bytes = {0x20, 0x01, 0x0d, 0xb8, [15] = 2}};

/* Empty at first, and the working directory. */
#define REPLICA_SCRATCH "/tmp"

struct replica {
    int host, outside; /* network namespaces */
    bool has_ipv6;
};

typedef bool replica_work(const struct replica *replica, void *job, struct error *error);

/*
 * Does the work in a child on the replica's host, with our ids and every capability over the
 * replica. Whatever the work starts or mounts is gone when it ends, or when we do.
 */
bool replica_run(const struct view *view, replica_work *work, void *job, struct error *error);
/* In a child of the work: leaves it with the capabilities that its user has on a real host. */
bool replica_become_user(struct error *error);
