/* The nftables ruleset inside a sandbox's network namespace. docs/security.md shows it as text. */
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
    FENCE_LOG_GROUP = 7
};

/* Which TCP connections are captured. Port 53 always is. */
struct fence {
    struct range pool;
    bool every_port; /* of the pool; otherwise only `ports` */
    uint16_t *ports;
    size_t port_count;
    struct endpoint *endpoints;
    size_t endpoint_count;
};

/* Loads the ruleset into the caller's network namespace. */
bool fence_raise(const struct fence *fence, struct error *error);
/* A socket that gets a report of each packet that the fence rejects; or -1. */
int fence_open_reports(struct error *error);
