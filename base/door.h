/* A descriptor by which a sandbox's traffic reaches the proxy. netns/ opens them; proxy/ serves. */
#pragma once

#include <stdint.h>

enum door_kind {
    DOOR_PROXY,   /* the listener that the proxy variables name */
    DOOR_CAPTURE, /* the listener that the fence redirects connections to */
    DOOR_DNS_UDP,
    DOOR_DNS_TCP,
    DOOR_PACKETS,   /* NFLOG: what the fence rejected */
    DOOR_HOST_PORT, /* a listener inside, for `port` on the host's loopback */
    DOOR_PUBLISH,   /* a listener on the host, for `port` on the sandbox's loopback */
    DOOR_SOCKETS,   /* a channel: send an address family as `value`, get a socket made inside */
};

struct door {
    enum door_kind kind;
    int fd;
    uint16_t port;
};

/* Offsets into the pool of synthetic addresses. */
enum {
    POOL_NAME_SERVER = 1,
    POOL_FIRST_NAME = 2
};
