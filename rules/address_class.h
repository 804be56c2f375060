/* Classifies addresses by IANA's special-purpose address registries. */
#pragma once

#include "base/address.h"

enum address_class {
    ADDRESS_PUBLIC,
    ADDRESS_PRIVATE,
    ADDRESS_LOOPBACK,
    ADDRESS_METADATA, /* link-local, and the metadata services of clouds */
    ADDRESS_RESERVED, /* all else that is not globally reachable, and multicast */
};

enum address_class address_classify(const struct address *address);
/* Whether the address has the form ::ffff:a.b.c.d. */
bool address_is_ipv4_mapped(const struct address *address);
/*
 * Finds the IPv4 address that a packet to this IPv6 address may be delivered to, if there is one.
 */
bool address_embedded_ipv4(const struct address *address, struct address *ipv4);
