/* Sends several netlink requests in one go, and names the one that fails. */
#pragma once

#include <libmnl/libmnl.h>

#include "base/error.h"

enum {
    LOOPBACK_INDEX = 1,
    NETLINK_MAX_REQUESTS = 96,
    NETLINK_MAX_BYTES = 128 * 1024
};

struct netlink {
    int fd;
    char *buffer;
    size_t length;
    struct nlmsghdr *current;
    const char *steps[NETLINK_MAX_REQUESTS];
    uint32_t count;
};

/* The socket belongs to the caller's network namespace. */
bool netlink_open(struct netlink *netlink, int protocol, struct error *error);
void netlink_close(struct netlink *netlink);

/*
 * Begins a request, which the caller fills in with up to half of NETLINK_MAX_BYTES. `step` says
 * what it does, to follow "cannot". A request without one is not acknowledged.
 */
struct nlmsghdr *netlink_add(struct netlink *netlink, const char *step, uint16_t type,
                             uint16_t flags);
/* Sends the requests, and reads the answer to each. */
bool netlink_commit(struct netlink *netlink, struct error *error);
