/*
 * Sends a worker's DNS queries to the host's name servers, through c-ares. It follows changes to
 * /etc/resolv.conf and to the network: queries that are pending are then sent again.
 */
#pragma once

#include "base/buffer.h"
#include "base/memory.h"
#include "proxy/io/loop.h"
#include "rules/host.h"

/* Limits on the pending queries of one worker. An address lookup takes two queries. */
enum {
    QUERIES_GUARANTEED = 16, /* for each sandbox, however many the others have */
    /* Beyond its guarantee, a sandbox may use half of what the others leave. */
    QUERIES_SHARED = 2048,
    QUERIES_MAX = 16384,
};

/* A zeroed one has not been sent. */
struct query {
    enum {
        QUERY_NONE,
        QUERY_PENDING,
        QUERY_ANSWERED, /* the name exists; `response` is empty if it has no such records */
        QUERY_NO_SUCH_NAME,
        QUERY_FAILED,
    } state;
    struct buffer response; /* as the name server sent it */
    const char *problem;    /* why there is no response */

    struct task *task;
    struct transaction *transaction; /* while it is pending */
};

extern const char TOO_MANY_LOOKUPS[];

struct dns_client *dns_client_new(struct loop *loop);
/* All its queries must have been cleared. */
void dns_client_free(struct dns_client *client);

/* Sets the name servers: addresses separated by commas, or NULL for the system's. */
void dns_client_use_servers(struct dns_client *client, const char *servers);
/* Call this after the host's addresses or routes have changed. */
void dns_client_follow_routes(struct dns_client *client, bool has_new_default_route);
/* Checks the system's files for changes. Returns a number that grows with each change. */
uint64_t dns_client_refresh(struct dns_client *client);

/* Whether the sandbox may begin another lookup. */
bool dns_client_has_room(const struct dns_client *client, const char *sandbox);
/* Reads up to `most` addresses for the name from /etc/hosts, and returns their number. */
size_t dns_client_read_hosts(struct dns_client *client, const char *name, struct address *addresses,
                             size_t most);

/* Builds a query for exactly this name, and sends it. `task` is woken when it has ended. */
void query_send(struct query *query, struct dns_client *client, const char *name, uint16_t type,
                const char *sandbox, struct task *task);
/* Cancels the query, or frees its response. It can then be sent again. */
void query_clear(struct query *query);
