#include "base/local_addresses.h"

#include <ifaddrs.h>
#include <stdlib.h>

#include "base/memory.h"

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
