/*
 * A sandbox's SRV, TXT or MX query, on its way:
 *
 *   rules -> limits -> log the look-up -> postern's own query -> an answer built from the records
 *
 * Nothing is cached, and nothing of the sandbox's message leaves but the type and the judged name.
 */
#pragma once

#include "proxy/dns/message.h"
#include "proxy/sandbox/sandbox.h"

enum {
    RECORD_LOOKUPS_MAX = 32 /* under way, for a sandbox */
};

/*
 * Takes a query to which proxy/dns/record_rules.h applies, and copies it. The answer goes to `peer`
 * by the UDP socket `fd`, and the look-up then frees itself.
 */
void record_lookup_for_datagram(struct sandbox *sandbox, const struct dns_query *query, int fd,
                                const union socket_address *peer, socklen_t peer_length);
/* Frees those of the sandbox's look-ups that would answer by that socket. */
void record_lookup_cancel_datagrams(struct sandbox *sandbox, int fd);

/* The same for a TCP connection, whose `task` polls and frees the look-up. */
struct record_lookup *record_lookup_for_stream(struct sandbox *sandbox,
                                               const struct dns_query *query, struct task *task);
/* True once it has appended the answer to `out`. Until then, the task is woken later. */
bool record_lookup_step(struct record_lookup *lookup, struct buffer *out);
/* NULL is fine. */
void record_lookup_free(struct record_lookup *lookup);
