/* The nftables ruleset inside a sandbox's network namespace. docs/fence.md shows it as text. */
#pragma once

#include "base/address.h"
#include "base/error.h"

/* On the sandbox's loopback, above the ports that the kernel hands out and that servers pick. */
enum {
    FENCE_DNS_PORT = 61053,
    FENCE_PROXY_PORT = 61080,
    FENCE_CAPTURE_PORT = 61081
};
enum {
    DNS_PORT = 53, /* always captured, and redirected to FENCE_DNS_PORT */
    FENCE_LOG_GROUP = 7
};

/* The two ends of a guest's link, in the range that RFC 7335 sets access log for such use. */
static const struct range LINK_RANGE = {.first = {.family = AF_INET, .bytes = {192, 0, 0, 0}},
                                        .bits = 30};
static const struct address LINK_GATEWAY = {.family = AF_INET, .bytes = {192, 0, 0, 1}};
static const struct address LINK_GUEST = {.family = AF_INET, .bytes = {192, 0, 0, 2}};

enum fence_kind {
    FENCE_SEALED,   /* the namespace has only loopback, so the ruleset only steers and reports */
    FENCE_LINKED,   /* the same, but for a link on which a guest's packets arrive */
    FENCE_ATTACHED, /* it came with devices, so the ruleset is the barrier */
};

struct fence {
    enum fence_kind kind;
    bool may_exist; /* an earlier one is replaced, without a gap */

    /* Which TCP connections are captured. Port 53 always is. */
    struct range pool;
    bool every_port; /* of the pool; otherwise only `ports` */
    uint16_t *ports;
    size_t port_count;
    struct endpoint *endpoints;
    size_t endpoint_count;

    /* For FENCE_ATTACHED. */
    const uint16_t *inbound;
    size_t inbound_count;
    const char **devices; /* ends with NULL */
    const struct address *own;
    size_t own_count;
};

/* Loads the ruleset into the caller's network namespace. It has no owner, so it outlives us. */
bool fence_install(const struct fence *fence, struct error *error);
/*
 * A socket that gets a report of each packet that the fence rejects; or -1. The inbound ports are
 * open for as long as it is.
 */
int fence_open_reports(const struct fence *fence, struct error *error);
