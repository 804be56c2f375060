/*
 * Connects to the first of several addresses that answers (Happy Eyeballs, RFC 8305): a new attempt
 * starts whenever one fails, or the last has had a quarter of a second. If the host's network
 * changes meanwhile, it starts over.
 */
#pragma once

#include "proxy/upstream/network_monitor.h"
#include "proxy/upstream/pool.h"

struct dial_plan {
    struct address addresses[LOOKUP_MAX_ADDRESSES];
    size_t count;
    uint16_t port;
    int socket_source; /* a SANDBOX_FD_SOCKETS channel, or -1 for sockets on the host */
    struct network_monitor *routes; /* watches each attempt, and the connection */
};

struct dial *dial_new(const struct dial_plan *plan, struct task *task);
/* Adds the addresses that have been appended to `lookup`. They are tried next. */
void dial_extend(struct dial *dial, const struct lookup *lookup);
/* Polled. After IO_OK the caller takes over `winner`, and after IO_FAILED `problem` says why. */
enum io dial_step(struct dial *dial, struct upstream *winner, const char **problem);
/* NULL is fine. */
void dial_free(struct dial *dial);
