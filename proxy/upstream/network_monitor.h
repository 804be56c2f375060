/*
 * Finds the connections to origins that a change of the host's network has broken.
 *
 * A connection is in doubt if the kernel would now reach its peer from another address or not at
 * all, if a default route has changed, or if the machine has slept. It is then not pooled. If it is
 * in use, TCP keep-alive probes decide whether it fails. If its address is gone and the host has
 * another way to the peer, it fails at once. Any other connection is left alone, so that containers
 * can come and go.
 */
#pragma once

#include "base/buffer.h"
#include "base/local_addresses.h"
#include "proxy/io/conn.h"
#include "proxy/upstream/resolver.h"

struct network_monitor {
    const struct local_addresses *local; /* borrowed, as are the next two */
    struct dns_client *dns_client;
    struct resolver *resolver;
    LIST_HEAD(, conn) conns;

    unsigned changes;        /* of enum local_addresses_change, since the last check */
    struct buffer addresses; /* the host's, at the last check */
    int64_t time_asleep, next_check;
    bool is_probing;
    struct task task;
    struct timer timer;
};

void network_monitor_init(struct network_monitor *monitor, struct loop *loop,
                          const struct local_addresses *local, struct dns_client *dns_client,
                          struct resolver *resolver);
/* All its connections must have been freed. */
void network_monitor_free(struct network_monitor *monitor);
/* Watches a connection from its connect() until it is freed. */
void network_monitor_add(struct network_monitor *monitor, struct conn *conn,
                         const struct address *peer);
/* `changes` are those of network_watch_read(). The machine's addresses must be up to date. */
void network_monitor_note(struct network_monitor *monitor, unsigned changes);
