/* Devices, addresses and routes in the caller's network namespace. */
#pragma once

#include <sys/types.h>

#include "base/address.h"
#include "base/error.h"
#include "base/memory.h"

#define LINK_TAP "tap0"
#define LINK_OUR_DEVICE "guest0"
#define LINK_GUEST_DEVICE "eth0"

/* Brings up loopback, with default routes that lead there and that any other route beats. */
bool links_route_inward(bool *has_ipv6, struct error *error);

/* Each makes a link with our end at LINK_GATEWAY. */
bool links_add_tap(uid_t owner, struct error *error);
bool links_add_veth(int guest_namespace, struct error *error);
/* In the guest's namespace: sets up the veth's other end. */
bool links_set_up_guest(struct error *error);

/* Brings the device up too. */
bool links_add_address(const char *device, const struct address *address, uint8_t bits,
                       struct error *error);
/* Sends no packet. The family is 0 if the route has no gateway, or there is no route. */
bool links_find_gateway(const struct address *destination, struct address *gateway,
                        struct error *error);

/* The names of all devices but loopback, and then NULL. NULL on an error. */
const char **links_list(struct arena *arena, struct error *error);
bool links_take_down(const char **devices, struct error *error);
