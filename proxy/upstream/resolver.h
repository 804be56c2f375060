/* Real look-ups, through c-ares, with a cache. Look-ups of one name share a query. */
#pragma once

#include "proxy/io/loop.h"
#include "rules/host.h"

enum {
    LOOKUP_MAX_ADDRESSES = 16
};

/* A zeroed one has not begun. */
struct lookup {
    enum {
        LOOKUP_NONE,
        LOOKUP_PENDING,
        LOOKUP_DONE
    } state;
    struct address addresses[LOOKUP_MAX_ADDRESSES]; /* the families alternate, IPv6 first */
    size_t count;
    const char *problem; /* set if there are none */

    struct task *task;
    LIST_ENTRY(lookup) link;
};

struct resolver *resolver_new(struct loop *loop);
void resolver_free(struct resolver *resolver);
/* Addresses with commas between them, or NULL for the system's. Queries under way keep the old. */
void resolver_use_servers(struct resolver *resolver, const char *servers);

/*
 * Completes the look-up from the cache, or joins a query that is under way; `task` is then woken
 * when it is done. False if a new query would have to be sent. With `search`, the name is tried
 * under the host's search domains.
 */
bool resolver_join(struct resolver *resolver, const struct host *host, bool search,
                   struct lookup *lookup, struct task *task);
/* The same, but sends that query. No one `asker` may have all the pending queries. */
void resolver_ask(struct resolver *resolver, const struct host *host, bool search,
                  const char *asker, struct lookup *lookup, struct task *task);
void lookup_cancel(struct lookup *lookup);
