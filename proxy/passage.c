#include "proxy/passage.h"

#include <stdlib.h>

#include "proxy/gate.h"
#include "proxy/http/refusal.h"
#include "proxy/upstream/connect.h"

enum {
    ALERT_ACCESS_DENIED = 49,
    ALERT_INTERNAL_ERROR = 80
};

struct passage {
    struct request *request;
    enum manner manner;
    struct connector connector;

    bool is_relaying;
    struct relay relay;
};

void passage_greet(struct client *client)
{
    buffer_add_text(&client->stream->out, "HTTP/1.1 200 Connection established\r\n\r\n");
}

enum step passage_refuse(struct client *client, struct request *request, enum manner manner)
{
    struct buffer *out = &client->stream->out;

    if (manner == MANNER_RAW && !buffer_length(out))
        return client_abort(client);
    if (manner == MANNER_CONNECT)
        refusal_write(out, request, NULL, true);
    if (manner == MANNER_TLS) {
        buffer_add(out, "\x15\x03\x03\x00\x02\x02", 6); /* a record with one fatal alert */
        buffer_add_byte(out, request->id ? ALERT_INTERNAL_ERROR : ALERT_ACCESS_DENIED);
    }
    return client_close(client, true);
}

static bool charge(void *request, bool upward, size_t bytes)
{
    return request_charge(request, upward ? LIMIT_UPLOAD : LIMIT_DOWNLOAD, bytes);
}

static void begin_relay(struct client *client, struct passage *passage)
{
    struct stream *origin = passage->connector.upstream.stream;

    passage->is_relaying = true;
    relay_init(&passage->relay, client->stream, origin, &client->sandbox->worker->pipes,
               (struct toll){.charge = charge, .context = passage->request});
}

static enum step open_passage(struct client *client, struct passage *passage)
{
    struct request *request = passage->request;
    enum gate gate = gate_pass(request);

    /* Only after a reload, which has come between the verdict and its record. */
    if (gate == GATE_INSPECT)
        request_fail(request, REASON_REVOKED, 0, NULL);
    if (gate == GATE_OPEN && connector_step(&passage->connector, request, NO_TLS) == IO_OK) {
        if (passage->manner == MANNER_CONNECT)
            passage_greet(client);
        begin_relay(client, passage);
        return STEP_AGAIN;
    }
    return request->stage == STAGE_FAILED ? passage_refuse(client, request, passage->manner)
                                          : STEP_WAIT;
}

static enum step reset_both(struct client *client, struct passage *passage)
{
    stream_reset_on_free(passage->connector.upstream.stream);
    return client_abort(client);
}

static enum step end_broken(struct client *client, struct passage *passage)
{
    const struct flow *flow = passage->relay.failed;
    bool client_left = flow->from == client->stream;

    if (flow->from->route.is_broken)
        request_fail(passage->request, REASON_NETWORK_CHANGED, 0, flow->from->problem);
    request_fail(passage->request, client_left ? REASON_CLIENT_CLOSED : REASON_ORIGIN_CLOSED, 0,
                 flow->from->problem);
    if (flow->state != FLOW_FINISHED)
        return reset_both(client, passage);
    /* That peer had said all it had to say, so the other one stays until it has it all. */
    passage->connector.upstream.stream = flow->from;
    client->stream = flow->to;
    return client_close(client, true);
}

static enum step relay(struct client *client, struct passage *passage)
{
    struct request *request = passage->request;
    const struct stream *origin = passage->connector.upstream.stream;
    uint64_t sent = origin->sent, received = origin->received;

    if (timer_expired(&client->timer))
        request_time_out(request, TIMEOUT_IDLE);
    if (request->stage == STAGE_FAILED)
        return reset_both(client, passage);
    enum io state = relay_step(&passage->relay);
    request->bytes_up += origin->sent - sent;
    request->bytes_down += origin->received - received;
    if (state == IO_FAILED)
        return end_broken(client, passage);
    client_set_timeout(client, TIMEOUT_IDLE);
    request->is_complete = state == IO_END;
    return request->is_complete ? STEP_DONE : STEP_WAIT;
}

static enum step step_passage(struct client *client)
{
    struct passage *passage = client->state;

    return passage->is_relaying ? relay(client, passage) : open_passage(client, passage);
}

static size_t passage_memory(const void *state)
{
    const struct passage *passage = state;

    return sizeof(*passage) + request_memory(passage->request) +
           upstream_memory(passage->connector.upstream) + passage->relay.up.in_pipe +
           passage->relay.down.in_pipe;
}

static enum step shed_passage(struct client *client)
{
    struct passage *passage = client->state;

    request_exceed(passage->request, LIMIT_MEMORY);
    return passage->is_relaying ? reset_both(client, passage)
                                : passage_refuse(client, passage->request, passage->manner);
}

static void free_passage(void *state)
{
    struct passage *passage = state;

    if (passage->is_relaying)
        relay_free(&passage->relay);
    connector_clear(&passage->connector);
    request_free(passage->request);
    free(passage);
}

enum step passage_enter(struct client *client, struct request *request, enum manner manner)
{
    static const struct phase passing = {
        .step = step_passage, .free = free_passage, .memory = passage_memory, .shed = shed_passage};
    struct passage *passage = memory_new(sizeof(*passage));

    passage->request = request;
    passage->manner = manner;
    return client_enter(client, &passing, passage);
}

enum step passage_enter_open(struct client *client, struct request *request, struct stream *origin)
{
    passage_enter(client, request, MANNER_RAW);

    struct passage *passage = client->state;
    passage->connector.upstream.stream = origin;
    begin_relay(client, passage);
    return STEP_AGAIN;
}
