#include "proxy/doorman.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <unistd.h>

#include "proxy/dns/server.h"
#include "proxy/gate.h"
#include "proxy/http/server.h"
#include "proxy/packets.h"
#include "proxy/passage.h"
#include "proxy/tunnel.h"
#include "proxy/unix_refusals.h"

enum {
    ACCEPTS_PER_TURN = 32,
    LAST_PACKET_TURNS = 64,      /* enough for a full queue, and an end to a flood that goes on */
    SHARED_ACCEPTS_PER_TURN = 2, /* few, so that a burst spreads over the workers */
    CONTENDED_ACCEPTS_PER_TURN = 128, /* many, so that nobody queues behind another's burst */
    PAUSE_TIME = 50,                  /* milliseconds without accepting, when there is no room */
    /* SO_ORIGINAL_DST and IP6T_SO_ORIGINAL_DST, whose headers clash with the C library's */
    ORIGINAL_DESTINATION = 80,
};

struct doorman {
    struct worker *worker;
    struct sandbox *sandbox; /* or, for a shared listener, the lobby */
    struct lobby *lobby;
    struct door door;
    struct task task;
    struct watch watch;
    struct timer pause;
    uint32_t dropped_packets;
};

static void enter_captured(struct client *client, int family)
{
    union socket_address original = {0};
    socklen_t length = sizeof(original);
    int fd = client->stream->fd;

    /* A connection that was not redirected has the listener's own address, which is refused. */
    if (getsockopt(fd, family == AF_INET ? IPPROTO_IP : IPPROTO_IPV6, ORIGINAL_DESTINATION,
                   &original, &length) != 0)
        getsockname(fd, &original.any, &length);
    struct endpoint destination = endpoint_from_socket(&original.any);
    tunnel_enter_captured(client, &destination);
}

static void enter_forwarded(struct client *client, const struct door *door,
                            const struct endpoint *peer)
{
    struct request *request = request_new(client, EVENT_TUNNEL);
    char text[ENDPOINT_TEXT];

    request->url =
        (struct url){.scheme = SCHEME_TCP, .host = {.name = "localhost"}, .port = door->port};
    if (door->kind == DOOR_PUBLISH)
        gate_grant_loopback(request, REASON_PUBLISH,
                            arena_format(&request->arena, "from %s", endpoint_format(peer, text)));
    else
        gate_grant_loopback(request, REASON_HOST_PORT, NULL);
    passage_enter(client, request, MANNER_RAW);
}

static void admit(const struct doorman *doorman, int fd, const struct endpoint *peer)
{
    struct client *client = doorman->lobby ? lobby_admit(doorman->lobby, fd, &peer->address)
                                           : client_new(doorman->sandbox, fd);

    if (!client)
        return;
    client->source_port = peer->port;
    client->listener = doorman->door.port;
    if (doorman->door.kind == DOOR_PROXY)
        http_server_enter(client, NULL);
    else if (doorman->door.kind == DOOR_CAPTURE)
        enter_captured(client, peer->address.family);
    else if (doorman->door.kind == DOOR_DNS_TCP)
        dns_server_enter(client);
    else
        enter_forwarded(client, &doorman->door, peer);
}

static bool has_room(const struct doorman *doorman)
{
    const struct commons *commons = doorman->worker->commons;
    const struct sandbox *sandbox = doorman->sandbox;

    if (sandbox && (sandbox->client_count >= SANDBOX_MAX_CLIENTS ||
                    (sandbox->is_named && sandbox_has_its_share(sandbox))))
        return false;
    return commons->clients < commons->max_clients;
}

/* False if accepting must pause. */
static bool accept_clients(struct doorman *doorman, int most)
{
    for (int i = 0; i < most; i++) {
        union socket_address address = {0};
        if (!has_room(doorman))
            return false;
        int fd = accept4(doorman->door.fd, &address.any, &(socklen_t){sizeof(address)},
                         SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd < 0)
            return errno == EAGAIN || errno == ECONNABORTED;
        struct endpoint peer = endpoint_from_socket(&address.any);
        admit(doorman, fd, &peer);
    }
    return true;
}

static int accepts_per_turn(const struct doorman *doorman)
{
    if (!doorman->lobby)
        return ACCEPTS_PER_TURN;
    return loop_is_contended(&doorman->worker->loop) ? CONTENDED_ACCEPTS_PER_TURN
                                                     : SHARED_ACCEPTS_PER_TURN;
}

static void attend(void *context)
{
    struct doorman *doorman = context;

    if (doorman->door.kind == DOOR_DNS_UDP) {
        dns_serve_datagrams(doorman->sandbox, doorman->door.fd);
    } else if (doorman->door.kind == DOOR_PACKETS) {
        /* Drops are counted when the queue is empty, so one more turn is due if it may not be. */
        if (packets_read(doorman->sandbox, doorman->door.fd, &doorman->dropped_packets))
            timer_set(&doorman->pause, PAUSE_TIME);
    } else if (doorman->door.kind == DOOR_UNIX_REFUSALS) {
        if (!unix_refusals_read(doorman->sandbox, doorman->door.fd)) {
            watch_stop(&doorman->watch);
            return;
        }
    } else if (!accept_clients(doorman, accepts_per_turn(doorman))) {
        watch_stop(&doorman->watch);
        timer_set(&doorman->pause, PAUSE_TIME);
        return;
    }
    if (doorman->sandbox)
        sandbox_measure(doorman->sandbox);
    watch_arm(&doorman->watch);
}

static struct doorman *start(struct doorman model)
{
    struct doorman *doorman = memory_new(sizeof(*doorman));
    int fd = model.door.fd;

    *doorman = model;
    task_init(&doorman->task, &doorman->worker->loop, attend, doorman);
    if (doorman->sandbox)
        task_set_group(&doorman->task, &doorman->sandbox->tasks);
    timer_init(&doorman->pause, &doorman->task);
    watch_init(&doorman->watch, &doorman->task, fd, EV_READ);
    /* Accepted sockets inherit it. On the doors that are not TCP it fails, which is fine. */
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (model.door.kind != DOOR_SOCKETS)
        watch_arm(&doorman->watch);
    return doorman;
}

struct doorman *doorman_new(struct sandbox *sandbox, const struct door *door)
{
    if (door->kind == DOOR_SOCKETS)
        sandbox->socket_source = door->fd;
    return start((struct doorman){.worker = sandbox->worker, .sandbox = sandbox, .door = *door});
}

struct doorman *doorman_new_shared(struct worker *worker, struct lobby *lobby, int fd)
{
    union socket_address own = {0};

    getsockname(fd, &own.any, &(socklen_t){sizeof(own)});
    return start((struct doorman){
        .worker = worker,
        .lobby = lobby,
        .door = {.kind = DOOR_PROXY, .fd = fd, .port = endpoint_from_socket(&own.any).port}});
}

void doorman_free(struct doorman *doorman)
{
    if (doorman->lobby)
        accept_clients(doorman, SOMAXCONN);
    for (int turn = 0; doorman->door.kind == DOOR_PACKETS && turn < LAST_PACKET_TURNS; turn++)
        if (!packets_read(doorman->sandbox, doorman->door.fd, &doorman->dropped_packets))
            break;
    if (doorman->door.kind == DOOR_UNIX_REFUSALS)
        unix_refusals_read(doorman->sandbox, doorman->door.fd);
    if (doorman->door.kind == DOOR_DNS_UDP)
        dns_stop_datagrams(doorman->sandbox, doorman->door.fd);
    watch_stop(&doorman->watch);
    timer_stop(&doorman->pause);
    task_cancel(&doorman->task);
    close(doorman->door.fd);
    free(doorman);
}
