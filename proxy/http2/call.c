#include "proxy/http2/call.h"

#include <stdlib.h>

#include "proxy/http/refusal.h"
#include "proxy/http/target.h"

/* Milliseconds that a client has to take a refusal, which may count against no limit. */
enum {
    REFUSAL_TIME = 2000
};

static const struct fields NO_FIELDS;

static void set_timeout(struct call *call, enum timeout timeout)
{
    timer_set(&call->timer, call->request->sandbox->policy->timeouts[timeout]);
}

static enum timeout current_timeout(const struct call *call)
{
    return !call->has_head ? TIMEOUT_REQUEST : call->has_answered ? TIMEOUT_IDLE : TIMEOUT_RESPONSE;
}

struct call *call_new(struct client *client, nghttp2_session *session, int32_t id,
                      const struct url *tunnel)
{
    struct call *call = memory_new(sizeof(*call));

    call->session = session;
    call->id = id;
    call->tunnel = tunnel;
    call->request = request_new(client, EVENT_REQUEST);
    call->request->url = *tunnel;
    timer_init(&call->timer, &client->task);
    set_timeout(call, TIMEOUT_REQUEST);
    return call;
}

/* Tells the client that it may send as much again. */
static void release(struct call *call)
{
    nghttp2_session_consume(call->session, call->id, buffer_length(&call->up));
    buffer_free(&call->up);
}

/* False if the request has failed. */
static bool read_head(struct call *call)
{
    struct flaw flaw = collector_end_request(&call->head, &call->request->arena, call->head_ends);

    call->has_begun = true;
    return target_read(call->request, &call->head.head, flaw, call->tunnel);
}

void call_free(struct call *call)
{
    if (!call->has_head)
        request_fail(call->request, REASON_BAD_REQUEST, 0, "HTTP/2 forbids one of its fields");
    else if (!call->has_begun && read_head(call))
        request_fail(call->request, REASON_CLIENT_CLOSED, 0, NULL);
    if (call->counts_as_connection)
        client_drop_stream(call->request->client);
    release(call);
    timer_stop(&call->timer);
    exchange_clear(&call->exchange);
    request_free(call->request);
    free(call);
}

static ssize_t provide(nghttp2_session *session, int32_t id, uint8_t *out, size_t room,
                       uint32_t *flags, nghttp2_data_source *source, void *context)
{
    struct call *call = nghttp2_session_get_stream_user_data(session, id);

    (void)source, (void)context;
    if (!call)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    if (call->down.length && call->request->stage != STAGE_FAILED)
        set_timeout(call, TIMEOUT_IDLE);
    return session_provide(session, id, &call->down, call->trailers_down, out, room, flags);
}

static void answer(struct call *call, struct head *response)
{
    nghttp2_data_provider body = {.read_callback = provide};
    struct outgoing fields = {0};

    head_add_date(response, &call->request->arena);
    outgoing_add(&fields, ":status", span_of(arena_format(&fields.arena, "%d", response->status)));
    outgoing_add_fields(&fields, &response->fields, FIELD_HOST);
    outgoing_end_head(&fields, response);
    call->has_queued_head = true;
    if (response->status < 200) {
        nghttp2_submit_headers(call->session, NGHTTP2_FLAG_NONE, call->id, NULL, fields.items,
                               fields.count, NULL);
    } else {
        nghttp2_submit_response(call->session, call->id, fields.items, fields.count,
                                response->framing == FRAMING_NONE ? NULL : &body);
        call->request->status = response->status;
        call->has_answered = true;
    }
    arena_free(&fields.arena);
}

static bool reset(struct call *call, uint32_t code)
{
    if (call->has_reset || call->is_closed)
        return false;
    nghttp2_submit_rst_stream(call->session, NGHTTP2_FLAG_NONE, call->id, code);
    call->has_reset = true;
    set_timeout(call, TIMEOUT_REQUEST);
    return true;
}

/* Answers for a request that has failed or, if it is too late for that, resets the stream. */
static bool refuse(struct call *call)
{
    struct head response;

    release(call);
    if (call->has_answered || !call->has_head)
        return (!call->trailers_down || timer_expired(&call->timer)) &&
               reset(call, NGHTTP2_INTERNAL_ERROR);
    exchange_clear(&call->exchange);
    refusal_make(call->request, &call->head.head, &response, &call->down);
    call->trailers_down = &NO_FIELDS;
    answer(call, &response);
    timer_set(&call->timer, REFUSAL_TIME);
    return true;
}

static void begin(struct call *call)
{
    struct request *request = call->request;

    timer_stop(&call->timer);
    if (!read_head(call))
        return;
    /* Each has a connection to the origin of its own. */
    call->counts_as_connection = client_add_stream(request->client);
    if (!call->counts_as_connection)
        request_exceed(request, LIMIT_CONNECTIONS);
    request->declared_bytes = call->head.head.length;
    exchange_init(&call->exchange, request, &call->head.head);
}

static bool upload(struct call *call)
{
    struct exchange *exchange = &call->exchange;
    bool moves = buffer_length(&call->up) && exchange_has_room(exchange);

    if (moves) {
        exchange_send(exchange, buffer_span(&call->up));
        release(call);
    }
    if (call->trailers.flaw.status)
        request_fail(call->request, REASON_BAD_REQUEST, 0, call->trailers.flaw.text);
    if (call->has_ended && !buffer_length(&call->up) && !exchange->has_sent_all &&
        call->request->stage != STAGE_FAILED)
        exchange_send_end(exchange, &call->trailers.head.fields);
    exchange_flush(exchange);
    return moves;
}

/* Takes one part at a time, and the next only when the session has sent it. */
static bool download(struct call *call)
{
    struct exchange *exchange = &call->exchange;

    if (call->down.length || call->has_queued_head || exchange->state == ENDED)
        return false;
    struct span data = {0};
    enum part part = exchange_receive(exchange, &data);
    if (part == PART_INTERIM || part == PART_HEAD)
        answer(call, &exchange->response);
    if (part == PART_DATA)
        call->down = data;
    if (part == PART_END)
        call->trailers_down = &exchange->body.trailers;
    if (part == PART_DATA || part == PART_END)
        nghttp2_session_resume_data(call->session, call->id);
    return part != PART_WAIT;
}

static bool is_uploading(struct call *call)
{
    return call->exchange.state == ENDED && exchange_is_uploading(&call->exchange);
}

bool call_step(struct call *call)
{
    struct request *request = call->request;
    bool moved = false;

    if (call->was_reset)
        return false;
    if (timer_expired(&call->timer))
        request_time_out(request, current_timeout(call));
    if (call->has_head && !call->has_begun)
        begin(call);
    if (call->has_begun && request->stage != STAGE_FAILED && exchange_open(&call->exchange)) {
        moved = upload(call);
        moved |= download(call);
        if (moved || !call->timer.deadline)
            set_timeout(call, current_timeout(call));
    }
    if (request->stage == STAGE_FAILED)
        moved |= refuse(call);
    /* The answer is whole, and nobody wants the rest of the request. */
    if (call->has_sent_end && call->trailers_down && !call->has_ended && !is_uploading(call))
        moved |= reset(call, NGHTTP2_NO_ERROR);
    return moved;
}

bool call_is_over(struct call *call)
{
    if (!call->is_closed)
        return false;
    call->request->is_complete = call->has_sent_end;
    if (call->was_reset || !call->has_sent_end || !call->has_ended ||
        call->request->stage == STAGE_FAILED)
        return true;
    return call->exchange.state == ENDED && !is_uploading(call);
}

size_t call_memory(const struct call *call)
{
    return sizeof(*call) + call->up.capacity + request_memory(call->request) +
           exchange_memory(&call->exchange);
}

void call_shed(struct call *call)
{
    if (call->has_head && !call->has_begun)
        read_head(call);
    request_exceed(call->request, LIMIT_MEMORY);
    if (!call->is_closed)
        refuse(call);
}
