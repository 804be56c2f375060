#include "proxy/tunnel/tunnel.h"

#include <stdlib.h>

#include "proxy/http/refusal.h"
#include "proxy/upstream/connect.h"
#include "proxy/upstream/route.h"

enum {
    ALERT_ACCESS_DENIED = 49,
    ALERT_INTERNAL_ERROR = 80
};

struct tunnel {
    struct request *request;
    enum reply_protocol reply_protocol;
    struct connector connector;

    bool is_relaying;
    struct relay relay;
};

void tunnel_send_established(struct client *client)
{
    buffer_add_text(&client->conn->out, "HTTP/1.1 200 Connection established\r\n\r\n");
}

enum step tunnel_refuse(struct client *client, struct request *request,
                        enum reply_protocol reply_protocol)
{
    struct buffer *out = &client->conn->out;
    /*
     * A client treats access_denied as final, so a limit or an internal error gets another alert.
     */
    bool is_denied = request->failure.is_refusal && request->failure.status < 429;

    if (reply_protocol == REPLY_RAW && !buffer_length(out))
        return client_abort(client);
    if (reply_protocol == REPLY_CONNECT)
        refusal_write(out, request, NULL, true);
    if (reply_protocol == REPLY_TLS) {
        buffer_add(out, "\x15\x03\x03\x00\x02\x02", 6); /* a record with one fatal alert */
        buffer_add_byte(out, is_denied ? ALERT_ACCESS_DENIED : ALERT_INTERNAL_ERROR);
    }
    return client_close(client, true);
}

static bool charge(void *request, bool upward, size_t bytes)
{
    return request_charge(request, upward ? LIMIT_UPLOAD : LIMIT_DOWNLOAD, bytes);
}

static void begin_relay(struct client *client, struct tunnel *tunnel)
{
    struct conn *origin = tunnel->connector.upstream.conn;

    tunnel->is_relaying = true;
    relay_init(&tunnel->relay, client->conn, origin, &client->sandbox->worker->pipes,
               (struct quota_hook){.charge = charge, .context = tunnel->request});
}

static enum step open_tunnel(struct client *client, struct tunnel *tunnel)
{
    struct request *request = tunnel->request;
    enum gate_result gate = origin_route_authorize(request);

    /* This happens only if the policy changed between the verdict and its record. */
    if (gate == GATE_INSPECT)
        request_fail(request, REASON_REVOKED, 0, NULL);
    if (gate == GATE_ALLOW && connector_step(&tunnel->connector, request, NO_TLS) == IO_OK) {
        if (tunnel->reply_protocol == REPLY_CONNECT)
            tunnel_send_established(client);
        begin_relay(client, tunnel);
        return STEP_AGAIN;
    }
    return request_has_failed(request) ? tunnel_refuse(client, request, tunnel->reply_protocol)
                                       : STEP_WAIT;
}

static enum step reset_both(struct client *client, struct tunnel *tunnel)
{
    conn_reset_on_free(tunnel->connector.upstream.conn);
    return client_abort(client);
}

static enum step end_broken(struct client *client, struct tunnel *tunnel)
{
    const struct flow *flow = tunnel->relay.failed;
    bool client_left = flow->from == client->conn;

    if (flow->from->route.is_broken)
        request_fail(tunnel->request, REASON_NETWORK_CHANGED, 0, flow->from->problem);
    request_fail(tunnel->request, client_left ? REASON_CLIENT_CLOSED : REASON_ORIGIN_CLOSED, 0,
                 flow->from->problem);
    if (flow->state != FLOW_FINISHED)
        return reset_both(client, tunnel);
    /* That peer had finished sending, so the other connection stays open until all is delivered. */
    tunnel->connector.upstream.conn = flow->from;
    client->conn = flow->to;
    return client_close(client, true);
}

static enum step relay(struct client *client, struct tunnel *tunnel)
{
    struct request *request = tunnel->request;
    const struct conn *origin = tunnel->connector.upstream.conn;
    uint64_t sent = origin->sent, received = origin->received;

    if (timer_expired(&client->timer))
        request_time_out(request, TIMEOUT_IDLE);
    if (request_has_failed(request))
        return reset_both(client, tunnel);
    enum io state = relay_step(&tunnel->relay);
    request->outcome.bytes_up += origin->sent - sent;
    request->outcome.bytes_down += origin->received - received;
    if (state == IO_FAILED)
        return end_broken(client, tunnel);
    client_set_timeout(client, TIMEOUT_IDLE);
    request->outcome.is_complete = state == IO_END;
    return request->outcome.is_complete ? STEP_DONE : STEP_WAIT;
}

static enum step step_tunnel(struct client *client)
{
    struct tunnel *tunnel = client->state;

    return tunnel->is_relaying ? relay(client, tunnel) : open_tunnel(client, tunnel);
}

static size_t tunnel_memory(const void *state)
{
    const struct tunnel *tunnel = state;

    return sizeof(*tunnel) + request_memory(tunnel->request) +
           upstream_memory(tunnel->connector.upstream) + tunnel->relay.up.in_pipe +
           tunnel->relay.down.in_pipe;
}

static enum step shed_tunnel(struct client *client)
{
    struct tunnel *tunnel = client->state;

    request_fail_limit(tunnel->request, LIMIT_MEMORY);
    return tunnel->is_relaying ? reset_both(client, tunnel)
                               : tunnel_refuse(client, tunnel->request, tunnel->reply_protocol);
}

static void free_tunnel(void *state)
{
    struct tunnel *tunnel = state;

    if (tunnel->is_relaying)
        relay_free(&tunnel->relay);
    connector_clear(&tunnel->connector);
    request_free(tunnel->request);
    free(tunnel);
}

enum step tunnel_enter(struct client *client, struct request *request,
                       enum reply_protocol reply_protocol)
{
    static const struct phase relaying = {
        .step = step_tunnel, .free = free_tunnel, .memory = tunnel_memory, .shed = shed_tunnel};
    struct tunnel *tunnel = memory_new(sizeof(*tunnel));

    tunnel->request = request;
    tunnel->reply_protocol = reply_protocol;
    return client_enter(client, &relaying, tunnel);
}

enum step tunnel_enter_open(struct client *client, struct request *request, struct conn *origin)
{
    tunnel_enter(client, request, REPLY_RAW);

    struct tunnel *tunnel = client->state;
    tunnel->connector.upstream.conn = origin;
    begin_relay(client, tunnel);
    return STEP_AGAIN;
}
