/* What belongs to the machine that postern runs on, and so is closed to sandboxes. */
#pragma once

#include "base/address.h"
#include "base/error.h"

struct local_addresses {
    struct address *addresses;
    size_t address_count;
    bool unknown; /* the last reading failed */

    const struct endpoint *listeners; /* postern's own; borrowed */
    size_t listener_count;
};

/* Reads the interfaces' addresses afresh. If that fails, every address counts as the machine's. */
bool local_addresses_read(struct local_addresses *local, struct error *error);
void local_addresses_free(struct local_addresses *local);

enum network_change {
    CHANGE_INTERFACE = 1,    /* an address or a device */
    CHANGE_ROUTE = 2,        /* or a routing rule */
    CHANGE_DEFAULT_IPV4 = 4, /* a default route in the main table */
    CHANGE_DEFAULT_IPV6 = 8,
};

/*
 * A socket that is readable after a change of an address, and with `links` of a device, or else of
 * a route. -1 on an error.
 */
int network_watch_open(bool links, struct error *error);
/* Makes that socket wait for the next change. Returns those that it had seen. */
unsigned network_watch_read(int watch);
/*
 * The address from which the kernel would now reach `peer`; its family is 0 if there is no route.
 * Nothing is sent. False if it cannot be found out.
 */
bool network_find_source(const struct address *peer, struct address *source);
/* Milliseconds for which the machine has been suspended since it booted. */
int64_t network_time_suspended(void);

bool local_addresses_contain(const struct local_addresses *local, const struct address *address);
bool local_addresses_contain_listener(const struct local_addresses *local,
                                      const struct endpoint *endpoint);
