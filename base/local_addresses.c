#include "base/local_addresses.h"

#include <errno.h>
#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <stdlib.h>
#include <time.h>

#include "base/memory.h"
#include "base/system.h"

bool local_addresses_read(struct local_addresses *local, struct error *error)
{
    struct ifaddrs *list;

    local->unknown = getifaddrs(&list) != 0;
    if (local->unknown)
        return error_system(error, "list this machine's addresses");
    local->address_count = 0;
    for (const struct ifaddrs *item = list; item; item = item->ifa_next) {
        if (!item->ifa_addr)
            continue;
        struct address address = endpoint_from_socket(item->ifa_addr).address;
        if (!address.family)
            continue;
        local->addresses =
            memory_resize(local->addresses, local->address_count + 1, sizeof(address));
        local->addresses[local->address_count++] = address;
    }
    freeifaddrs(list);
    return true;
}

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

/* The start of a notification. The second part is read only for a route. */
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
        else if (length < 0 && errno == ENOBUFS) /* some were lost */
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

int64_t network_time_suspended(void)
{
    struct timespec with_sleep, without;

    clock_gettime(CLOCK_MONOTONIC, &without);
    clock_gettime(CLOCK_BOOTTIME, &with_sleep);
    return (int64_t)(with_sleep.tv_sec - without.tv_sec) * 1000 +
           (with_sleep.tv_nsec - without.tv_nsec) / 1000000;
}

void local_addresses_free(struct local_addresses *local)
{
    free(local->addresses);
    *local = (struct local_addresses){0};
}

bool local_addresses_contain(const struct local_addresses *local, const struct address *address)
{
    if (local->unknown || address_is_loopback(address) || address_is_unspecified(address))
        return true;
    for (size_t i = 0; i < local->address_count; i++)
        if (address_equal(&local->addresses[i], address))
            return true;
    return false;
}

bool local_addresses_contain_listener(const struct local_addresses *local,
                                      const struct endpoint *endpoint)
{
    for (size_t i = 0; i < local->listener_count; i++) {
        const struct endpoint *listener = &local->listeners[i];
        if (listener->port != endpoint->port)
            continue;
        if (address_equal(&listener->address, &endpoint->address) ||
            address_is_unspecified(&endpoint->address) ||
            (address_is_unspecified(&listener->address) &&
             local_addresses_contain(local, &endpoint->address)))
            return true;
    }
    return false;
}
