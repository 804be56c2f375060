/* A descriptor by which a sandbox's traffic reaches the proxy. netns/ opens them; proxy/ serves. */
#pragma once

#include <stdint.h>

#include "base/channel.h"
#include "base/memory.h"

enum door_kind {
    DOOR_PROXY,   /* the listener that the proxy variables name */
    DOOR_CAPTURE, /* the listener that the fence redirects connections to */
    DOOR_DNS_UDP,
    DOOR_DNS_TCP,
    DOOR_PACKETS,       /* NFLOG: what the fence rejected */
    DOOR_HOST_PORT,     /* a listener inside, for `port` on the host's loopback */
    DOOR_PUBLISH,       /* a listener on the host, for `port` on the sandbox's loopback */
    DOOR_SOCKETS,       /* a channel: send an address family as `value`, get a socket made inside */
    DOOR_CHANGES,       /* for the manager: the namespace's devices or addresses have changed */
    DOOR_UNIX_REFUSALS, /* a channel that does not block, on which init sends enum unix_refusal */
};

enum unix_refusal {
    UNIX_REFUSAL_OUTSIDE,    /* the socket was bound outside the sandbox; with its path */
    UNIX_REFUSAL_UNREADABLE, /* the caller's memory could not be read */
};

struct door {
    enum door_kind kind;
    int fd;
    uint16_t port;
};

struct doors {
    struct door *items;
    size_t count;
};

/* Takes over the descriptor. */
void doors_add(struct doors *doors, struct arena *arena, struct door door);
void doors_close(struct doors *doors);
/* Sends a copy of each, in a message of this kind. */
bool doors_send(const struct doors *doors, int channel, int kind, struct error *error);
/* Adds the door that came with such a message. */
bool doors_take(struct doors *doors, struct arena *arena, const struct message *message, int fd,
                struct error *error);

/* The prefix of a DOOR_PACKETS report on a connection that was let in. */
#define REPORT_INBOUND "inbound"

/* Offsets into the pool of synthetic addresses. */
enum {
    POOL_NAME_SERVER = 1,
    POOL_FIRST_NAME = 2
};
