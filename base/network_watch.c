#include "base/network_watch.h"

#include <errno.h>
#include <linux/rtnetlink.h>

#include "base/system.h"

int network_watch_open(bool links, struct error *error)
{
    const uint32_t routes =
        RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_ROUTE | RTMGRP_IPV4_RULE | 1U << (RTNLGRP_IPV6_RULE - 1);
    struct sockaddr_nl groups = {.nl_family = AF_NETLINK,
                                 .nl_groups = RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR |
                                              (links ? RTMGRP_LINK : routes)};
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);

    if (fd < 0 || bind(fd, (struct sockaddr *)&groups, sizeof(groups)) != 0) {
        error_system(error, "watch this machine's addresses");
        system_close(&fd);
    }
    return fd;
}

/* The first bytes of an rtnetlink notification. `route` is valid only for a route message. */
struct notification {
    struct nlmsghdr header;
    struct rtmsg route;
};

static unsigned classify(const struct notification *notification)
{
    const struct rtmsg *route = &notification->route;
    uint16_t type = notification->header.nlmsg_type;

    if (type == RTM_NEWRULE || type == RTM_DELRULE)
        return CHANGE_ROUTE;
    if (type != RTM_NEWROUTE && type != RTM_DELROUTE)
        return CHANGE_INTERFACE;
    if (route->rtm_dst_len || route->rtm_table != RT_TABLE_MAIN)
        return CHANGE_ROUTE;
    return route->rtm_family == AF_INET ? CHANGE_DEFAULT_IPV4 : CHANGE_DEFAULT_IPV6;
}

unsigned network_watch_read(int watch)
{
    unsigned changes = 0;

    for (;;) {
        struct notification notification = {0};
        ssize_t length = recv(watch, &notification, sizeof(notification), 0);
        if (length > 0)
            changes |= classify(&notification);
        else if (length < 0 && errno == ENOBUFS) /* the kernel dropped notifications */
            changes |= CHANGE_INTERFACE | CHANGE_ROUTE;
        else
            return changes;
    }
}

bool network_find_source(const struct address *peer, struct address *source)
{
    union socket_address address;
    socklen_t length =
        endpoint_to_socket(&(struct endpoint){.address = *peer, .port = 1}, &address);
    int fd = socket(peer->family, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    *source = (struct address){0};
    if (fd < 0)
        return false;
    if (connect(fd, &address.any, length) == 0 && getsockname(fd, &address.any, &length) == 0)
        *source = endpoint_from_socket(&address.any).address;
    system_close(&fd);
    return true;
}
