#include "proxy/upstream/route_monitor.h"

#include <netinet/tcp.h>

#include "base/table.h"

enum {
    CHECK_INTERVAL = 100, /* milliseconds; at least this long between two checks of all routes */
    TICK = 1000,          /* for probes, and to notice a sleep */
    PROBE_TIME = 5000,    /* for the origin to answer a probe, or a lost address to come back */
    PROBE_INTERVAL = 1,   /* seconds */
    MIN_SLEEP = 2000,
};

static const char ADDRESS_GONE[] = "the address that the connection came from is gone";
static const char NO_ANSWER[] = "the origin no longer answers on this connection";

/* Which source the kernel would choose for each peer, asked once in a check. */
struct sources {
    struct table by_peer;
    struct arena arena;
};

static struct address own_address(const struct stream *stream)
{
    union socket_address own = {0};

    getsockname(stream->fd, &own.any, &(socklen_t){sizeof(own)});
    return endpoint_from_socket(&own.any).address;
}

static struct tcp_info tcp_info_of(const struct stream *stream)
{
    struct tcp_info info = {0};

    getsockopt(stream->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)});
    return info;
}

/* NULL if it cannot be found out. */
static const struct address *source_for(struct sources *sources, const struct address *peer)
{
    struct span key = {.data = (const char *)peer, .length = sizeof(*peer)};
    struct address *source = table_get(&sources->by_peer, key);

    if (source)
        return source;
    source = arena_new(&sources->arena, sizeof(*source));
    if (!machine_find_source(peer, source))
        return NULL;
    table_put(&sources->by_peer, key, source);
    return source;
}

static void set_probing(struct stream *stream, bool is_on)
{
    int seconds = PROBE_INTERVAL;

    stream->route.probed_since = is_on ? stream->readable.task->loop->now : 0;
    setsockopt(stream->fd, IPPROTO_TCP, TCP_KEEPIDLE, &seconds, sizeof(seconds));
    setsockopt(stream->fd, IPPROTO_TCP, TCP_KEEPINTVL, &seconds, sizeof(seconds));
    setsockopt(stream->fd, SOL_SOCKET, SO_KEEPALIVE, &(int){is_on}, sizeof(int));
}

/* What has arrived can still be read. After that the stream fails, unless the origin had ended. */
static void break_stream(struct stream *stream, const char *problem)
{
    uint8_t state = tcp_info_of(stream).tcpi_state;

    stream->route.is_broken = stream->write_failed = true;
    stream->route.probed_since = 0;
    stream->was_reset |= state != TCP_CLOSE_WAIT && state != TCP_LAST_ACK && state != TCP_CLOSE;
    stream->problem = problem;
    stream_reset_on_free(stream);
    shutdown(stream->fd, SHUT_RD);
    task_wake(stream->readable.task);
}

static void check_route(struct route_monitor *monitor, struct stream *stream,
                        struct sources *sources, bool doubts_all)
{
    struct stream_route *route = &stream->route;
    const struct address *source = source_for(sources, &route->peer);

    if (!route->source.family && !route->is_in_doubt)
        route->source = own_address(stream);
    if (!source)
        return;
    bool is_rerouted = doubts_all || !address_equal(source, &route->source);
    if (!is_rerouted && !route->is_in_doubt)
        return;

    struct address own = own_address(stream);
    bool is_gone = !machine_has_address(monitor->machine, &own);
    if (!is_rerouted && !is_gone)
        return;
    route->source = *source;
    route->is_in_doubt = true;
    if (is_gone && source->family) {
        break_stream(stream, ADDRESS_GONE);
        return;
    }
    if (!route->probed_since)
        set_probing(stream, true);
    monitor->is_probing = true;
    task_wake(stream->readable.task);
}

static void check_routes(struct route_monitor *monitor, bool has_slept)
{
    struct sources sources = {0};
    struct stream *stream;

    LIST_FOREACH (stream, &monitor->streams, route.link) {
        unsigned own_default =
            stream->route.peer.family == AF_INET ? CHANGE_DEFAULT_IPV4 : CHANGE_DEFAULT_IPV6;
        if (!stream->route.is_broken)
            check_route(monitor, stream, &sources, has_slept || (monitor->changes & own_default));
    }
    table_free(&sources.by_peer, NULL);
    arena_free(&sources.arena);
}

static void end_probing(struct route_monitor *monitor, struct stream *stream)
{
    struct tcp_info info = tcp_info_of(stream);
    struct address own = own_address(stream);

    if (!machine_has_address(monitor->machine, &own))
        break_stream(stream, ADDRESS_GONE);
    else if ((info.tcpi_probes || info.tcpi_retransmits) && info.tcpi_last_ack_recv >= PROBE_TIME &&
             info.tcpi_last_data_recv >= PROBE_TIME)
        break_stream(stream, NO_ANSWER);
    else
        set_probing(stream, false);
}

static void check_probes(struct route_monitor *monitor)
{
    struct stream *stream;

    monitor->is_probing = false;
    LIST_FOREACH (stream, &monitor->streams, route.link) {
        int64_t since = stream->route.probed_since;
        if (since && monitor->task.loop->now - since > PROBE_TIME + CHECK_INTERVAL)
            end_probing(monitor, stream);
        else if (since)
            monitor->is_probing = true;
    }
}

/* Link-local ones do not count: the host's end of each container's link has one. */
static bool have_addresses_changed(struct route_monitor *monitor)
{
    static const struct range link_local = {.first = {.family = AF_INET6, .bytes = {0xfe, 0x80}},
                                            .bits = 10};
    const struct machine *machine = monitor->machine;
    struct buffer now = {0};

    for (size_t i = 0; i < machine->address_count; i++)
        if (!range_contains(&link_local, &machine->addresses[i]))
            buffer_add(&now, &machine->addresses[i], sizeof(machine->addresses[i]));
    bool have_changed = !span_same(buffer_span(&now), buffer_span(&monitor->addresses));
    buffer_free(&monitor->addresses);
    monitor->addresses = now;
    return have_changed;
}

/* A name may have other addresses on another network, even if the name server is the same. */
static void follow_changes(struct route_monitor *monitor, bool has_slept)
{
    bool is_new_network =
        has_slept || (monitor->changes & (CHANGE_DEFAULT_IPV4 | CHANGE_DEFAULT_IPV6));

    check_routes(monitor, has_slept);
    dns_client_follow_routes(monitor->dns_client, is_new_network);
    if (have_addresses_changed(monitor) || is_new_network)
        resolver_flush(monitor->resolver);
    monitor->changes = 0;
    monitor->next_check = monitor->task.loop->now + CHECK_INTERVAL;
}

static void run(void *context)
{
    struct route_monitor *monitor = context;
    int64_t now = monitor->task.loop->now, time_asleep = machine_time_asleep();
    bool has_slept = time_asleep - monitor->time_asleep >= MIN_SLEEP;

    monitor->time_asleep = time_asleep;
    if (has_slept || (monitor->changes && now >= monitor->next_check))
        follow_changes(monitor, has_slept);
    if (monitor->is_probing)
        check_probes(monitor);
    if (monitor->changes)
        timer_set(&monitor->timer, (int)(monitor->next_check - now));
    else if (!LIST_EMPTY(&monitor->streams))
        timer_set(&monitor->timer, TICK);
    else
        timer_stop(&monitor->timer);
}

void route_monitor_init(struct route_monitor *monitor, struct loop *loop,
                        const struct machine *machine, struct dns_client *dns_client,
                        struct resolver *resolver)
{
    *monitor = (struct route_monitor){.machine = machine,
                                      .dns_client = dns_client,
                                      .resolver = resolver,
                                      .time_asleep = machine_time_asleep()};
    have_addresses_changed(monitor);
    task_init(&monitor->task, loop, run, monitor);
    timer_init(&monitor->timer, &monitor->task);
}

void route_monitor_free(struct route_monitor *monitor)
{
    timer_stop(&monitor->timer);
    task_cancel(&monitor->task);
    buffer_free(&monitor->addresses);
}

void route_monitor_add(struct route_monitor *monitor, struct stream *stream,
                       const struct address *peer)
{
    if (address_is_loopback(peer))
        return;
    if (!monitor->timer.deadline) {
        run(monitor); /* a sleep before this connection must not count against it */
        timer_set(&monitor->timer, TICK);
    }
    stream->route.peer = *peer;
    LIST_INSERT_HEAD(&monitor->streams, stream, route.link);
}

void route_monitor_note(struct route_monitor *monitor, unsigned changes)
{
    monitor->changes |= changes;
    run(monitor);
}
