/*
 * Looks up the addresses of a name: in /etc/hosts, and else with an A and an AAAA query.
 *
 * Each sandbox has its own cache, and only its own lookups of a name share their queries. So each
 * answer that a sandbox uses was logged for it, and it cannot tell what another has looked up.
 *
 * Once one family has given addresses, the other gets RFC 8305's resolution delay. After that the
 * lookup is done, with a partial answer, and the other query goes on.
 */
#pragma once

#include "audit/record.h"
#include "proxy/upstream/dns_client.h"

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
    bool is_partial;     /* one address family has yet to answer */
    bool has_searched;   /* the name was tried under the search domains */

    bool needs_whole;
    struct task *task;
    LIST_ENTRY(lookup) link;
};

/* `client` is borrowed. */
struct resolver *resolver_new(struct loop *loop, struct dns_client *client);
void resolver_free(struct resolver *resolver);
/* Forgets all cached answers. */
void resolver_flush(struct resolver *resolver);

/*
 * Completes the lookup from the cache, or joins queries that are under way; `task` is then woken
 * when it is done. False if new queries would have to be sent. With `search`, the name is tried
 * under the host's search domains.
 */
bool resolver_join(struct resolver *resolver, const struct host *host, bool search,
                   const struct identity *identity, struct lookup *lookup, struct task *task);
/* Like resolver_join(), but it sends those queries, unless the sandbox has too many pending. */
void resolver_ask(struct resolver *resolver, const struct host *host, bool search,
                  const struct identity *identity, struct lookup *lookup, struct task *task);
/*
 * Makes a lookup with a partial answer wait for the whole answer. This sends no query: if the whole
 * answer is neither cached nor pending, the lookup stays done with the addresses it has.
 */
void resolver_await_whole(struct resolver *resolver, const struct host *host,
                          const struct identity *identity, struct lookup *lookup,
                          struct task *task);
void lookup_cancel(struct lookup *lookup);
