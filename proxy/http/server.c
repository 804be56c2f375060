/*
 * One request at a time: read a head, then move its body up and the response down until both have
 * ended. Pipelined requests wait in the stream's buffer. Each direction reads only while the other
 * end has room, so memory stays bounded. The connection is used again only if the request's body
 * was read to its end, so that no part of a body is ever taken for a request.
 */
#include "proxy/http/server.h"

#include <stdlib.h>

#include "proxy/exchange.h"
#include "proxy/http/refusal.h"
#include "proxy/http/target.h"
#include "proxy/http/write.h"
#include "proxy/lobby.h"
#include "proxy/passage.h"
#include "proxy/tunnel.h"

struct server {
    struct client *client;
    struct url tunnel; /* the scheme is unknown at the proxy door */
    struct scanner scanner;
    bool has_served;

    struct request *request; /* from a head's first byte */
    struct head head;
    struct body body;
    struct exchange exchange; /* from the head's end */
    bool has_read_body;
    bool has_answered, closes;
    enum framing framing; /* of the answer, as the client gets it */
};

static const struct url *tunnel_of(const struct server *server)
{
    return server->tunnel.scheme ? &server->tunnel : NULL;
}

static struct request *new_request(struct server *server, enum event_kind event)
{
    struct request *request = request_new(server->client, event);

    request->url = server->tunnel;
    return request;
}

static struct request *take_request(struct server *server)
{
    struct request *request = server->request;

    exchange_clear(&server->exchange);
    server->request = NULL;
    return request;
}

static enum step next_request(struct server *server)
{
    if (server->closes || !server->has_read_body)
        return client_close(server->client, true);
    request_free(take_request(server));
    server->has_answered = false;
    if (!tunnel_of(server)) /* each request says anew who it is from */
        server->client->is_identified = server->client->is_revoked = false;
    client_set_timeout(server->client, TIMEOUT_KEEPALIVE);
    return STEP_AGAIN;
}

/* Answers for a request that has failed or, if it is too late for that, shows the answer cut. */
static enum step refuse(struct server *server)
{
    struct client *client = server->client;

    if (!server->has_answered) {
        server->closes |= !server->has_read_body || client->is_over_limit || client->is_revoked ||
                          client->sandbox->is_draining;
        refusal_write(&client->stream->out, server->request, &server->head, server->closes);
        return next_request(server);
    }
    /* Without a length or chunks, a missing close_notify or a reset is all that can show it. */
    if (server->framing == FRAMING_UNTIL_CLOSE &&
        !(client->stream->tls && server->exchange.ending == IO_CUT &&
          server->exchange.response.framing == FRAMING_UNTIL_CLOSE)) {
        stream_flush(client->stream);
        return client_abort(client);
    }
    return client_close(client, false);
}

static enum step begin_request(struct server *server, struct flaw flaw)
{
    struct request *request = server->request;
    struct head *head = &server->head;
    struct client *client = server->client;
    bool connects = span_is(head->method, "CONNECT");
    enum reason stranger = client->sandbox->lobby && !tunnel_of(server)
                               ? lobby_identify(client->sandbox->lobby, client, request, head)
                               : REASON_NONE;

    server->has_served = true;
    server->has_read_body = head->framing == FRAMING_NONE;
    server->closes = head->closes;
    timer_stop(&server->client->timer);
    if (!target_read(request, head, flaw, tunnel_of(server))) {
        server->closes |= connects || stranger || request->failure.reason != REASON_MAX_FORWARDS;
        return refuse(server);
    }
    if (stranger) {
        request->event = connects ? EVENT_TUNNEL : EVENT_REQUEST;
        request->method = connects ? (struct span){0} : head->method;
        request_fail(request, stranger, 0, NULL);
        server->closes = true;
        return refuse(server);
    }
    client->is_identified = true;
    request->declared_bytes = head->length;
    if (connects)
        return tunnel_enter_connect(server->client, take_request(server));
    body_init(&server->body, head, &request->arena);
    exchange_init(&server->exchange, request, head);
    return STEP_AGAIN;
}

static enum step await_head(struct server *server)
{
    struct client *client = server->client;
    struct stream *stream = client->stream;
    enum io state = IO_OK;

    while (state == IO_OK && stream_has_room(stream)) {
        if (!server->request && buffer_length(&stream->in)) {
            server->request = new_request(server, EVENT_REQUEST);
            if (server->has_served)
                client_set_timeout(client, TIMEOUT_REQUEST);
        }
        if (server->request && parse_request(&server->scanner, &stream->in, &server->request->arena,
                                             &server->head) != PARSE_PARTIAL)
            return begin_request(server, server->scanner.flaw);
        state = stream_fill(stream);
    }
    if (stream_flush(stream) == IO_FAILED || state == IO_FAILED)
        return STEP_DONE;
    bool ended = state == IO_END || state == IO_CUT;
    bool is_done = client->sandbox->is_draining && server->has_served && !server->request;
    if (!ended && !is_done && !timer_expired(&client->timer))
        return STEP_WAIT;
    if (!server->request || span_is(buffer_span(&stream->in), "\r\n"))
        return client_close(client, true);
    if (!ended)
        request_time_out(server->request, TIMEOUT_REQUEST);
    return begin_request(
        server, (struct flaw){.status = ended ? 400 : 408, .text = "the head is incomplete"});
}

/* Moves the request's body to the origin. If the client fails, so does the request. */
static void upload(struct server *server)
{
    struct stream *stream = server->client->stream;
    struct exchange *exchange = &server->exchange;
    struct span data;

    while (!exchange->has_sent_all && exchange_has_room(exchange)) {
        enum body_step step = body_next(&server->body, &stream->in, &data);
        enum io state = step == BODY_HUNGRY ? stream_fill(stream) : IO_OK;

        if (step == BODY_DATA)
            exchange_send(exchange, data);
        if (step == BODY_END) {
            exchange_send_end(exchange, &server->body.trailers);
            server->has_read_body = true;
        }
        if (step == BODY_FLAWED)
            request_fail(server->request, REASON_BAD_REQUEST, 0, server->body.scanner.flaw.text);
        if (state != IO_OK && state != IO_WAIT)
            request_fail(server->request, REASON_CLIENT_CLOSED, 0, stream->problem);
        if (step == BODY_FLAWED || state != IO_OK)
            break;
    }
}

/* Notices a client that leaves while it waits. False if it is gone altogether. */
static bool watch_client(struct server *server)
{
    struct stream *stream = server->client->stream;

    if (!server->exchange.has_sent_all || buffer_length(&stream->in))
        return true;
    enum io state = stream_fill(stream);
    if (state == IO_END || state == IO_CUT)
        exchange_half_close(&server->exchange, state == IO_END);
    return state != IO_FAILED;
}

static void answer(struct server *server)
{
    struct head *response = &server->exchange.response;

    head_add_date(response, &server->request->arena);
    server->framing = response->framing;
    /* HTTP/2 can say that there is no body without giving a length, and a veil drops the length. */
    if (server->framing <= FRAMING_LENGTH && !response->has_length &&
        head_may_have_body(response, server->head.method))
        server->framing = FRAMING_CHUNKED;
    if (server->framing == FRAMING_CHUNKED && server->head.is_old)
        server->framing = FRAMING_UNTIL_CLOSE;
    server->closes |= server->framing == FRAMING_UNTIL_CLOSE || !server->has_read_body ||
                      server->client->sandbox->is_draining;
    server->has_answered = true;
    server->request->status = response->status;
    write_response_head(&server->client->stream->out, response, server->framing, server->closes);
}

static enum step switch_protocols(struct server *server)
{
    struct stream *origin = exchange_take_stream(&server->exchange);

    return passage_enter_open(server->client, take_request(server), origin);
}

/* Moves the response to the client. STEP_WAIT unless the exchange is over. */
static enum step download(struct server *server)
{
    struct stream *stream = server->client->stream;
    struct exchange *exchange = &server->exchange;
    struct span data;

    while (exchange->state != ENDED && stream_has_room(stream)) {
        switch (exchange_receive(exchange, &data)) {
        case PART_WAIT:
            return STEP_WAIT;
        case PART_INTERIM:
            if (!server->head.is_old)
                write_response_head(&stream->out, &exchange->response, FRAMING_NONE, false);
            break;
        case PART_HEAD:
            answer(server);
            if (exchange->response.status == 101)
                return switch_protocols(server);
            break;
        case PART_DATA:
            write_body_to(stream, server->framing, data);
            break;
        case PART_END:
            write_body_end(&stream->out, server->framing, &exchange->body.trailers);
            break;
        case PART_FAILED:
            return refuse(server);
        }
    }
    if (exchange->state != ENDED || exchange_is_uploading(exchange))
        return STEP_WAIT;
    server->request->is_complete = true;
    return next_request(server);
}

static enum step carry_exchange(struct server *server)
{
    struct client *client = server->client;
    struct request *request = server->request;

    if (timer_expired(&client->timer))
        request_time_out(request, server->has_answered ? TIMEOUT_IDLE : TIMEOUT_RESPONSE);
    bool is_open = exchange_open(&server->exchange);
    if (is_open && request->stage != STAGE_FAILED) {
        upload(server);
        if (!watch_client(server))
            return STEP_DONE;
        exchange_flush(&server->exchange);
    }
    if (request->stage == STAGE_FAILED)
        return refuse(server);

    enum step step = download(server);
    if (step != STEP_WAIT)
        return step;
    if (is_open)
        client_set_timeout(client, server->has_answered ? TIMEOUT_IDLE : TIMEOUT_RESPONSE);
    return stream_flush(client->stream) == IO_FAILED ? STEP_DONE : STEP_WAIT;
}

static enum step step_server(struct client *client)
{
    struct server *server = client->state;

    return server->exchange.request ? carry_exchange(server) : await_head(server);
}

static size_t server_memory(const void *state)
{
    const struct server *server = state;

    return sizeof(*server) + request_memory(server->request) + exchange_memory(&server->exchange);
}

static enum step shed_server(struct client *client)
{
    struct server *server = client->state;

    if (!server->request)
        return client_close(client, true);
    request_exceed(server->request, LIMIT_MEMORY);
    server->has_served = server->closes = true;
    return refuse(server);
}

static void free_server(void *state)
{
    struct server *server = state;

    request_free(take_request(server));
    if (tunnel_of(server) && !server->has_served)
        request_note_unused(server->client, &server->tunnel);
    free(server);
}

enum step http_server_enter(struct client *client, const struct url *tunnel)
{
    static const struct phase serving = {
        .step = step_server, .free = free_server, .memory = server_memory, .shed = shed_server};
    struct server *server = memory_new(sizeof(*server));

    server->client = client;
    if (tunnel)
        server->tunnel = *tunnel;
    client_enter(client, &serving, server);
    client_set_timeout(client, TIMEOUT_REQUEST);
    return STEP_AGAIN;
}
