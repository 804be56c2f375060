/* Notices changes of devices, addresses and routes, through rtnetlink. */
#pragma once

#include "base/address.h"
#include "base/error.h"

enum network_change {
    CHANGE_INTERFACE = 1,    /* an address or a device */
    CHANGE_ROUTE = 2,        /* a routing rule, or a route other than those below */
    CHANGE_DEFAULT_IPV4 = 4, /* a default route in the main table */
    CHANGE_DEFAULT_IPV6 = 8,
};

/*
 * Returns a socket that becomes readable when an address changes, or -1 on an error. It also
 * watches devices if `links` is true, and otherwise routes.
 */
int network_watch_open(bool links, struct error *error);
/* Drains the socket. Returns the changes that it reported, as bits of enum network_change. */
unsigned network_watch_read(int watch);
/*
 * Finds the source address that the kernel would now use to reach `peer`, without sending a packet.
 * The family is 0 if there is no route. Returns false if no socket could be made to find out.
 */
bool network_find_source(const struct address *peer, struct address *source);
