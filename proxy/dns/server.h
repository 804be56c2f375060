/* Answers a sandbox's DNS queries from its policy. No query is ever forwarded. */
#pragma once

#include "proxy/client.h"

/* Answers some of the queries that wait on a UDP socket. */
void dns_serve_datagrams(struct sandbox *sandbox, int fd);
/* The phase for a TCP connection. */
enum step dns_server_enter(struct client *client);
