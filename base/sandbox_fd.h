/* A descriptor by which a sandbox's traffic reaches the proxy. netns/ opens them; proxy/ serves. */
#pragma once

#include <stdint.h>

#include "base/ipc.h"
#include "base/memory.h"

enum sandbox_fd_kind {
    SANDBOX_FD_PROXY,   /* the listener that the proxy variables name */
    SANDBOX_FD_CAPTURE, /* the listener that the fence redirects connections to */
    SANDBOX_FD_DNS_UDP,
    SANDBOX_FD_DNS_TCP,
    SANDBOX_FD_PACKETS,   /* NFLOG: what the fence rejected */
    SANDBOX_FD_HOST_PORT, /* a listener inside, for `port` on the host's loopback */
    SANDBOX_FD_PUBLISH,   /* a listener on the host, for `port` on the sandbox's loopback */
    SANDBOX_FD_SOCKETS, /* a channel: send an address family as `value`, get a socket made inside */
    SANDBOX_FD_CHANGES, /* for the manager: the namespace's devices or addresses have changed */
    SANDBOX_FD_UNIX_REFUSALS, /* a channel that does not block, on which init sends enum
                                 unix_refusal */
};

enum unix_refusal {
    UNIX_REFUSAL_OUTSIDE,    /* the socket was bound outside the sandbox; with its path */
    UNIX_REFUSAL_UNREADABLE, /* the caller's memory could not be read */
};

struct sandbox_fd {
    enum sandbox_fd_kind kind;
    int fd;
    uint16_t port;
};

struct sandbox_fds {
    struct sandbox_fd *items;
    size_t count;
};

/* Takes over the descriptor. */
void sandbox_fds_add(struct sandbox_fds *sandbox_fds, struct arena *arena,
                     struct sandbox_fd sandbox_fd);
void sandbox_fds_close(struct sandbox_fds *sandbox_fds);
/* Sends a copy of each, in a message of this kind. */
bool sandbox_fds_send(const struct sandbox_fds *sandbox_fds, int channel, int kind,
                      struct error *error);
/* Adds the sandbox fd that came with such a message. */
bool sandbox_fds_take(struct sandbox_fds *sandbox_fds, struct arena *arena,
                      const struct ipc_message *message, int fd, struct error *error);

/* The prefix of a SANDBOX_FD_PACKETS report on a connection that was let in. */
#define REPORT_INBOUND "inbound"

/* Offsets into the pool of synthetic addresses. */
enum {
    POOL_NAME_SERVER = 1,
    POOL_FIRST_NAME = 2
};
