/* Configures devices, addresses and routes in the current network namespace. */
#pragma once

#include <sys/types.h>

#include "base/address.h"
#include "base/error.h"
#include "base/memory.h"

#define LINK_TAP "tap0"
#define LINK_OUR_DEVICE "guest0"
#define LINK_GUEST_DEVICE "eth0"

/* Brings up loopback, and adds default routes to it that have the lowest priority. */
bool links_route_inward(bool *has_ipv6, struct error *error);

/* These two create a device in the current namespace, with the address LINK_GATEWAY. */
bool links_add_tap(uid_t owner, struct error *error);
bool links_add_veth(int guest_namespace, struct error *error);
/* Call this in the guest's namespace. It configures the other end of the veth pair. */
bool links_set_up_guest(struct error *error);

/* Also brings the device up. */
bool links_add_address(const char *device, const struct address *address, uint8_t bits,
                       struct error *error);
/*
 * Looks up a route without sending a packet. The gateway's family is 0 if the route has no gateway,
 * or if there is no route.
 */
bool links_find_gateway(const struct address *destination, struct address *gateway,
                        struct error *error);

/* Returns the NULL-terminated names of all devices except loopback, or NULL on an error. */
const char **links_list(struct arena *arena, struct error *error);
bool links_take_down(const char **devices, struct error *error);
