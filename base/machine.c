#include "base/machine.h"

#include <errno.h>
#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/system.h"

bool machine_read(struct machine *machine, struct error *error)
{
    struct ifaddrs *list;

    machine->unknown = getifaddrs(&list) != 0;
    if (machine->unknown)
        return error_system(error, "list this machine's addresses");
    machine->address_count = 0;
    for (const struct ifaddrs *item = list; item; item = item->ifa_next) {
        if (!item->ifa_addr)
            continue;
        struct address address = endpoint_from_socket(item->ifa_addr).address;
        if (!address.family)
            continue;
        machine->addresses =
            memory_resize(machine->addresses, machine->address_count + 1, sizeof(address));
        machine->addresses[machine->address_count++] = address;
    }
    freeifaddrs(list);
    return true;
}

int machine_watch(bool links, struct error *error)
{
    struct sockaddr_nl groups = {.nl_family = AF_NETLINK,
                                 .nl_groups = RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR |
                                              (links ? RTMGRP_LINK : 0)};
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);

    if (fd < 0 || bind(fd, (struct sockaddr *)&groups, sizeof(groups)) != 0) {
        error_system(error, "watch this machine's addresses");
        system_close(&fd);
    }
    return fd;
}

void machine_rewatch(int watch)
{
    char message[64];

    while (recv(watch, message, sizeof(message), 0) > 0 || errno == ENOBUFS)
        errno = 0;
}

void machine_free(struct machine *machine)
{
    free(machine->addresses);
    *machine = (struct machine){0};
}

bool machine_has_address(const struct machine *machine, const struct address *address)
{
    if (machine->unknown || address_is_loopback(address) || address_is_unspecified(address))
        return true;
    for (size_t i = 0; i < machine->address_count; i++)
        if (address_equal(&machine->addresses[i], address))
            return true;
    return false;
}

bool machine_has_listener(const struct machine *machine, const struct endpoint *endpoint)
{
    for (size_t i = 0; i < machine->listener_count; i++) {
        const struct endpoint *listener = &machine->listeners[i];
        if (listener->port != endpoint->port)
            continue;
        if (address_equal(&listener->address, &endpoint->address) ||
            address_is_unspecified(&endpoint->address) ||
            (address_is_unspecified(&listener->address) &&
             machine_has_address(machine, &endpoint->address)))
            return true;
    }
    return false;
}
