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
    uint64_t sent_before, received_before; /* on the origin's stream */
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

static void begin_relay(struct client *client, struct passage *passage)
{
    struct stream *origin = passage->connector.upstream.stream;

    passage->is_relaying = true;
    passage->sent_before = origin->sent;
    passage->received_before = origin->received;
    relay_init(&passage->relay, client->stream, origin, &client->sandbox->worker->spare_pipe);
}

static enum step open_passage(struct client *client, struct passage *passage)
{
    struct request *request = passage->request;

    if (gate_pass(request) == GATE_OPEN &&
        connector_step(&passage->connector, request, false) == IO_OK) {
        if (passage->manner == MANNER_CONNECT)
            passage_greet(client);
        begin_relay(client, passage);
        return STEP_AGAIN;
    }
    return request->stage == STAGE_FAILED ? passage_refuse(client, request, passage->manner)
                                          : STEP_WAIT;
}

static enum step relay(struct client *client, struct passage *passage)
{
    struct request *request = passage->request;
    struct stream *origin = passage->connector.upstream.stream;

    if (timer_expired(&client->timer)) {
        request_time_out(request, TIMEOUT_IDLE);
    } else {
        enum io state = relay_step(&passage->relay);
        if (state == IO_WAIT) {
            client_set_timeout(client, TIMEOUT_IDLE);
            return STEP_WAIT;
        }
        if (state == IO_END) {
            request->is_complete = true;
            return STEP_DONE;
        }
        const struct stream *failed = passage->relay.failed;
        request_fail(request, failed == origin ? REASON_ORIGIN_CLOSED : REASON_CLIENT_CLOSED, 0,
                     failed->problem);
    }
    stream_reset_on_free(origin);
    return client_abort(client);
}

static enum step step_passage(struct client *client)
{
    struct passage *passage = client->state;

    return passage->is_relaying ? relay(client, passage) : open_passage(client, passage);
}

static void free_passage(void *state)
{
    struct passage *passage = state;
    const struct stream *origin = passage->connector.upstream.stream;

    if (passage->is_relaying) {
        passage->request->bytes_up += origin->sent - passage->sent_before;
        passage->request->bytes_down += origin->received - passage->received_before;
        relay_free(&passage->relay);
    }
    connector_clear(&passage->connector);
    request_free(passage->request);
    free(passage);
}

enum step passage_enter(struct client *client, struct request *request, enum manner manner)
{
    static const struct phase passing = {step_passage, free_passage};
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
