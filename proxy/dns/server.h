/*
 * Answers a sandbox's DNS queries from its policy. No query is ever relayed: for SRV, TXT and MX,
 * proxy/dns/record_lookup.h makes a look-up of postern's own.
 */
#pragma once

#include "proxy/listen/client.h"

/* Answers some of the queries that wait on a UDP socket. */
void dns_serve_datagrams(struct sandbox *sandbox, int fd);
/* Must come before that socket is closed. */
void dns_stop_datagrams(struct sandbox *sandbox, int fd);
/* The phase for a TCP connection. */
enum step dns_server_enter(struct client *client);
