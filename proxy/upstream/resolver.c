#include "proxy/upstream/resolver.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <ares.h>

#include "base/buffer.h"
#include "base/lasting.h"
#include "base/memory.h"
#include "base/table.h"
#include "proxy/upstream/resolver_sockets.h"

enum {
    MAX_CACHED = 4096,
    MAX_PENDING = 1024,

    MIN_TTL = 1, /* seconds; also for failures and for the hosts file */
    MAX_TTL = 300,
    TRY_TIMEOUT = 2000, /* milliseconds; c-ares doubles it for the second try */
    TRIES = 2,
    CHANNEL_LIFE = 5000, /* after this, an idle channel is made anew, to reread resolv.conf */
};

/* A query while it is pending, and then its cached answer. c-ares cannot cancel one. */
struct entry {
    struct resolver *resolver;
    struct channel *channel; /* NULL once it is answered */
    char key[1 + HOST_MAX_NAME + 1];
    char asker[HOST_MAX_NAME + 1];
    struct lookup answer;
    int64_t expires;
    LIST_HEAD(, lookup) waiters;
    TAILQ_ENTRY(entry) link;
};

struct socket_watch {
    int fd;
    struct watch readable, writable;
    bool wants_write;
    LIST_ENTRY(socket_watch) link;
};

struct channel {
    ares_channel ares;
    int64_t opened;
    size_t pending;
    struct task task;
    struct timer timer;
    LIST_HEAD(, socket_watch) sockets;
};

struct resolver {
    struct loop *loop;
    struct channel channels[2]; /* without search domains, and with */
    struct table entries;
    struct table askers;          /* how many queries each has pending, if any */
    TAILQ_HEAD(, entry) answered; /* oldest first */
    struct buffer servers;
};

static void on_socket_state(void *context, ares_socket_t fd, int reads, int writes)
{
    struct channel *channel = context;
    struct socket_watch *socket = LIST_FIRST(&channel->sockets);

    while (socket && socket->fd != fd)
        socket = LIST_NEXT(socket, link);
    if (!socket) {
        socket = memory_new(sizeof(*socket));
        socket->fd = fd;
        watch_init(&socket->readable, &channel->task, fd, EV_READ);
        watch_init(&socket->writable, &channel->task, fd, EV_WRITE);
        LIST_INSERT_HEAD(&channel->sockets, socket, link);
    }
    socket->wants_write = writes;
    (reads ? watch_arm : watch_stop)(&socket->readable);
    (writes ? watch_arm : watch_stop)(&socket->writable);
    if (!reads && !writes) {
        LIST_REMOVE(socket, link);
        free(socket);
    }
}

static struct socket_watch *find_ready_socket(struct channel *channel)
{
    struct socket_watch *socket = LIST_FIRST(&channel->sockets);

    while (socket && !socket->readable.fired && !socket->writable.fired)
        socket = LIST_NEXT(socket, link);
    return socket;
}

static void run_channel(void *context)
{
    struct channel *channel = context;
    struct timeval wait;

    if (!channel->ares)
        return;
    /* c-ares may close any socket while it handles one, so the search starts over each time. */
    for (struct socket_watch *socket; (socket = find_ready_socket(channel));) {
        int read_fd = socket->readable.fired ? socket->fd : ARES_SOCKET_BAD;
        int write_fd = socket->writable.fired ? socket->fd : ARES_SOCKET_BAD;
        socket->writable.fired = false;
        watch_arm(&socket->readable);
        if (socket->wants_write)
            watch_arm(&socket->writable);
        ares_process_fd(channel->ares, read_fd, write_fd);
    }
    ares_process_fd(channel->ares, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
    if (ares_timeout(channel->ares, NULL, &wait))
        timer_set(&channel->timer, (int)(wait.tv_sec * 1000 + wait.tv_usec / 1000 + 1));
}

static void close_channel(struct channel *channel)
{
    if (channel->ares)
        ares_destroy(channel->ares);
    channel->ares = NULL;
}

static int open_channel(struct channel *channel, bool search, struct buffer *servers)
{
    int64_t now = channel->task.loop->now;
    struct ares_options options = {.flags = ARES_FLAG_NOALIASES | (search ? 0 : ARES_FLAG_NOSEARCH),
                                   .sock_state_cb = on_socket_state,
                                   .sock_state_cb_data = channel,
                                   .timeout = TRY_TIMEOUT,
                                   .tries = TRIES};
    /*
     * An older c-ares ignores ARES_FLAG_NOSEARCH, and obeys an empty list of domains. A newer one
     * obeys the flag, and fills an empty list with the domain of the host's name.
     */
    int given = ARES_OPT_FLAGS | ARES_OPT_SOCK_STATE_CB | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES |
                (search ? 0 : ARES_OPT_DOMAINS);

#ifdef ARES_OPT_QUERY_CACHE
    given |= ARES_OPT_QUERY_CACHE; /* for 0 seconds: its own cache would outlast MAX_TTL */
#endif
    if (!channel->pending && now - channel->opened > CHANNEL_LIFE)
        close_channel(channel);
    if (channel->ares)
        return ARES_SUCCESS;
    channel->opened = now;
    int status = ares_init_options(&channel->ares, &options, given);
    if (status == ARES_SUCCESS)
        ares_set_socket_functions(channel->ares, &RESOLVER_SOCKETS, NULL);
    if (status == ARES_SUCCESS && buffer_length(servers) &&
        (status = ares_set_servers_csv(channel->ares, buffer_text(servers))) != ARES_SUCCESS)
        close_channel(channel);
    return status;
}

static const struct ares_addrinfo_node *next_of_family(const struct ares_addrinfo_node *node,
                                                       int family)
{
    while (node && node->ai_family != family)
        node = node->ai_next;
    return node;
}

/* Returns the time to live, in seconds. */
static int read_addresses(const struct ares_addrinfo *result, struct lookup *answer)
{
    const struct ares_addrinfo_node *next[] = {next_of_family(result->nodes, AF_INET6),
                                               next_of_family(result->nodes, AF_INET)};
    int ttl = MAX_TTL;

    for (size_t turn = 0; (next[0] || next[1]) && answer->count < LOOKUP_MAX_ADDRESSES; turn ^= 1) {
        const struct ares_addrinfo_node *node = next[turn];
        if (!node)
            continue;
        answer->addresses[answer->count++] = endpoint_from_socket(node->ai_addr).address;
        ttl = node->ai_ttl < ttl ? node->ai_ttl : ttl;
        next[turn] = next_of_family(node->ai_next, node->ai_family);
    }
    for (const struct ares_addrinfo_cname *alias = result->cnames; alias; alias = alias->next)
        ttl = alias->ttl < ttl ? alias->ttl : ttl;
    return ttl;
}

/* Nobody gets more than are then left for everyone else. */
static bool take_turn(struct resolver *resolver, const char *asker, size_t all_pending)
{
    size_t *pending = table_get(&resolver->askers, span_of(asker));

    if (!pending)
        table_put(&resolver->askers, span_of(asker), pending = memory_new(sizeof(*pending)));
    return *pending + all_pending < MAX_PENDING && ++*pending;
}

static void end_turn(struct resolver *resolver, const char *asker)
{
    size_t *pending = table_get(&resolver->askers, span_of(asker));

    if (--*pending)
        return;
    table_remove(&resolver->askers, span_of(asker));
    free(pending);
}

static void on_answer(void *context, int status, int timeouts, struct ares_addrinfo *result)
{
    struct entry *entry = context;
    int ttl = status == ARES_SUCCESS && result ? read_addresses(result, &entry->answer) : 0;

    (void)timeouts;
    if (result)
        ares_freeaddrinfo(result);
    entry->answer.state = LOOKUP_DONE;
    if (!entry->answer.count)
        entry->answer.problem = ares_strerror(status == ARES_SUCCESS ? ARES_ENODATA : status);
    if (!entry->answer.count || ttl < MIN_TTL)
        ttl = MIN_TTL;
    entry->expires = entry->resolver->loop->now + 1000 * (int64_t)ttl;
    end_turn(entry->resolver, entry->asker);
    entry->channel->pending--;
    entry->channel = NULL;
    TAILQ_INSERT_TAIL(&entry->resolver->answered, entry, link);

    for (struct lookup *lookup; (lookup = LIST_FIRST(&entry->waiters));) {
        LIST_REMOVE(lookup, link);
        task_wake(lookup->task);
        *lookup = entry->answer;
    }
}

static void forget(struct resolver *resolver, struct entry *entry)
{
    TAILQ_REMOVE(&resolver->answered, entry, link);
    table_remove(&resolver->entries, span_of(entry->key));
    lasting_free(entry);
}

static void make_key(char key[1 + HOST_MAX_NAME + 1], const struct host *host, bool search)
{
    key[0] = search ? '+' : '=';
    memcpy(key + 1, host->name, strlen(host->name) + 1);
}

bool resolver_join(struct resolver *resolver, const struct host *host, bool search,
                   struct lookup *lookup, struct task *task)
{
    char key[1 + HOST_MAX_NAME + 1];

    make_key(key, host, search);
    struct entry *entry = table_get(&resolver->entries, span_of(key));
    if (!entry)
        return false;
    if (entry->channel) {
        *lookup = (struct lookup){.state = LOOKUP_PENDING, .task = task};
        LIST_INSERT_HEAD(&entry->waiters, lookup, link);
    } else if (resolver->loop->now < entry->expires) {
        *lookup = entry->answer;
    } else {
        forget(resolver, entry);
        return false;
    }
    return true;
}

void resolver_ask(struct resolver *resolver, const struct host *host, bool search,
                  const char *asker, struct lookup *lookup, struct task *task)
{
    static const struct ares_addrinfo_hints hints = {.ai_flags = ARES_AI_NOSORT,
                                                     .ai_family = AF_UNSPEC};
    struct channel *channel = &resolver->channels[search];
    char own_name[HOST_MAX_NAME + 1];

    snprintf(own_name, sizeof(own_name), "%s", asker);
    if (resolver_join(resolver, host, search, lookup, task))
        return;
    int status = open_channel(channel, search, &resolver->servers);
    if (status != ARES_SUCCESS || channel->pending >= MAX_PENDING ||
        !take_turn(resolver, own_name, channel->pending)) {
        *lookup =
            (struct lookup){.state = LOOKUP_DONE,
                            .problem = status == ARES_SUCCESS ? "too many look-ups are under way"
                                                              : ares_strerror(status)};
        return;
    }
    if (resolver->entries.count >= MAX_CACHED)
        forget(resolver, TAILQ_FIRST(&resolver->answered));

    struct entry *entry = lasting_new(sizeof(*entry));
    entry->resolver = resolver;
    entry->channel = channel;
    memcpy(entry->asker, own_name, sizeof(own_name));
    make_key(entry->key, host, search);
    table_put(&resolver->entries, span_of(entry->key), entry);
    resolver_join(resolver, host, search, lookup, task);
    channel->pending++;
    ares_getaddrinfo(channel->ares, host->name, NULL, &hints, on_answer, entry);
    task_wake(&channel->task);
}

void lookup_cancel(struct lookup *lookup)
{
    if (lookup->state == LOOKUP_PENDING)
        LIST_REMOVE(lookup, link);
    lookup->state = LOOKUP_NONE;
}

struct resolver *resolver_new(struct loop *loop)
{
    struct resolver *resolver = memory_new(sizeof(*resolver));

    resolver->loop = loop;
    resolver->entries.is_lasting = true;
    TAILQ_INIT(&resolver->answered);
    for (size_t i = 0; i < COUNT(resolver->channels); i++) {
        struct channel *channel = &resolver->channels[i];
        task_init(&channel->task, loop, run_channel, channel);
        timer_init(&channel->timer, &channel->task);
    }
    return resolver;
}

void resolver_use_servers(struct resolver *resolver, const char *servers)
{
    if (span_same(buffer_span(&resolver->servers), span_of(servers)))
        return;
    buffer_clear(&resolver->servers);
    buffer_add_span(&resolver->servers, span_of(servers));
    for (size_t i = 0; i < COUNT(resolver->channels); i++)
        resolver->channels[i].opened = INT64_MIN / 2;
    for (struct entry *entry = TAILQ_FIRST(&resolver->answered), *next; entry; entry = next) {
        next = TAILQ_NEXT(entry, link);
        forget(resolver, entry);
    }
}

void resolver_free(struct resolver *resolver)
{
    for (size_t i = 0; i < COUNT(resolver->channels); i++) {
        close_channel(&resolver->channels[i]);
        timer_stop(&resolver->channels[i].timer);
        task_cancel(&resolver->channels[i].task);
    }
    table_free(&resolver->entries, lasting_free);
    table_free(&resolver->askers, free);
    buffer_free(&resolver->servers);
    free(resolver);
}
