#include "proxy/http/exchange.h"

#include "proxy/gate.h"
#include "proxy/http/write.h"

/*
 * An origin may close an idle connection just as a request sets out. One that cannot be sent again
 * takes only a connection that is fresher than any origin's keep-alive time is likely to be.
 */
enum {
    MAX_IDLE_WITHOUT_RETRY = 1000
};

void exchange_init(struct exchange *exchange, struct request *request, const struct head *head)
{
    *exchange = (struct exchange){request, head, .pool_epoch = request->sandbox->pool.epoch};
}

static bool is_reusable(const struct exchange *exchange)
{
    struct stream *stream = exchange->connector.upstream.stream;

    return exchange->state == ENDED && exchange->has_sent_all && !exchange->is_half_closed &&
           !exchange->response.closes &&
           exchange->pool_epoch == exchange->request->sandbox->pool.epoch &&
           !head_has_unusual_body(exchange->head) && stream_flush(stream) == IO_OK;
}

void exchange_clear(struct exchange *exchange)
{
    if (is_reusable(exchange)) {
        pool_put(&exchange->request->sandbox->pool, &exchange->request->url,
                 exchange->connector.upstream);
        exchange->connector.upstream.stream = NULL;
    }
    connector_clear(&exchange->connector);
    arena_free(&exchange->arena);
    *exchange = (struct exchange){0};
}

static bool can_be_repeated(const struct head *head)
{
    static const char *const idempotent[] = {"GET", "HEAD", "OPTIONS", "PUT", "DELETE", "TRACE"};

    for (size_t i = 0; head->framing == FRAMING_NONE && i < COUNT(idempotent); i++)
        if (span_is(head->method, idempotent[i]))
            return true;
    return false;
}

static void send_head(struct exchange *exchange)
{
    struct request *request = exchange->request;
    struct buffer *out = &exchange->connector.upstream.stream->out;

    write_request_head(out, exchange->head, &request->url,
                       connector_forwards(request) ? request->parent : NULL);
    exchange->state = AWAITING_HEAD;
    if (!request_charge(request, LIMIT_UPLOAD, buffer_length(out)))
        buffer_clear(out);
}

static void try_pool(struct exchange *exchange)
{
    struct request *request = exchange->request;
    bool repeatable = can_be_repeated(exchange->head);
    struct upstream pooled =
        pool_take(&request->sandbox->pool, &request->url, request->lookup.addresses,
                  connector_forwards(request) ? 0 : request->lookup.count,
                  repeatable ? POOL_IDLE_TIMEOUT : MAX_IDLE_WITHOUT_RETRY);

    exchange->state = CONNECTING;
    if (!pooled.stream)
        return;
    stream_move(pooled.stream, request->task);
    exchange->connector.upstream = pooled;
    exchange->may_retry = repeatable;
    request->dialled = pooled.address;
    send_head(exchange);
}

bool exchange_open(struct exchange *exchange)
{
    struct request *request = exchange->request;

    if (exchange->state == AT_GATE && gate_pass(request) == GATE_OPEN)
        try_pool(exchange);
    if (exchange->state == CONNECTING && request->stage == STAGE_PASSED &&
        connector_step(&exchange->connector, request, request->url.scheme == SCHEME_HTTPS) == IO_OK)
        send_head(exchange);
    return exchange->state >= AWAITING_HEAD;
}

bool exchange_has_room(struct exchange *exchange)
{
    return exchange->request->stage != STAGE_FAILED &&
           stream_has_room(exchange->connector.upstream.stream);
}

void exchange_send(struct exchange *exchange, struct span data)
{
    if (!request_charge(exchange->request, LIMIT_UPLOAD, data.length))
        return;
    write_body(&exchange->connector.upstream.stream->out, exchange->head->framing, data);
    exchange->request->bytes_up += data.length;
}

void exchange_send_end(struct exchange *exchange, const struct fields *trailers)
{
    uint64_t bytes = 0;

    for (size_t i = 0; i < trailers->count; i++)
        bytes += trailers->items[i].name.length + trailers->items[i].value.length;
    if (!request_charge(exchange->request, LIMIT_UPLOAD, bytes))
        return;
    write_body_end(&exchange->connector.upstream.stream->out, exchange->head->framing, trailers);
    exchange->has_sent_all = true;
}

void exchange_half_close(struct exchange *exchange, bool clean)
{
    exchange->is_half_closed = true;
    exchange->ends_cleanly = clean;
}

void exchange_flush(struct exchange *exchange)
{
    struct stream *stream = exchange->connector.upstream.stream;

    /* If this fails, the origin may still have answered early: reading will tell. */
    if (exchange->is_half_closed)
        stream_finish(stream, exchange->ends_cleanly);
    else
        stream_flush(stream);
}

bool exchange_is_uploading(struct exchange *exchange)
{
    enum io state = stream_flush(exchange->connector.upstream.stream);

    if (state == IO_OK && exchange->has_sent_all)
        return false;
    if (state != IO_FAILED && exchange->response.status < 300 &&
        exchange->response.framing != FRAMING_UNTIL_CLOSE)
        return true;
    request_fail(exchange->request, REASON_ORIGIN_CLOSED, 0, "it answered before the upload ended");
    return false;
}

static enum part fail(struct exchange *exchange, enum reason reason, const char *detail)
{
    request_fail(exchange->request, reason, 0, detail);
    return PART_FAILED;
}

static enum part on_stream_end(struct exchange *exchange, enum io ending)
{
    const char *problem = exchange->connector.upstream.stream->problem;

    if (exchange->may_retry) {
        exchange->may_retry = false;
        connector_clear(&exchange->connector);
        exchange->state = CONNECTING;
        task_wake(exchange->request->task);
        return PART_WAIT;
    }
    exchange->ending = ending;
    if (exchange->state != IN_BODY || exchange->response.framing != FRAMING_UNTIL_CLOSE ||
        ending != IO_END)
        return fail(exchange, REASON_ORIGIN_CLOSED,
                    ending == IO_CUT ? "TLS ended without close_notify" : problem);
    exchange->state = ENDED;
    return PART_END;
}

static enum part take_head(struct exchange *exchange, struct buffer *in)
{
    struct head *response = &exchange->response;

    arena_free(&exchange->arena);
    switch (parse_response(&exchange->scanner, in, &exchange->arena, exchange->head->method,
                           response)) {
    case PARSE_PARTIAL:
        return PART_WAIT;
    case PARSE_FLAWED:
        return fail(exchange, REASON_BAD_RESPONSE, exchange->scanner.flaw.text);
    case PARSE_COMPLETE:
        break;
    }
    if (response->status == 101 && !(response->websocket && exchange->head->websocket))
        return fail(exchange, REASON_BAD_RESPONSE,
                    "it switches to a protocol that was not offered");
    if (response->status == 407 && connector_forwards(exchange->request))
        return fail(exchange, REASON_PARENT_ERROR, "it answered 407, so check upstream.auth");
    if (response->status == 407)
        return fail(exchange, REASON_BAD_RESPONSE, "it asks for a proxy's credentials");
    if (response->status < 200 && response->status != 101)
        return PART_INTERIM;
    body_init(&exchange->body, response, &exchange->arena);
    exchange->state = IN_BODY;
    return PART_HEAD;
}

static enum part take_body(struct exchange *exchange, struct buffer *in, struct span *data)
{
    switch (body_next(&exchange->body, in, data)) {
    case BODY_DATA:
        if (!request_charge(exchange->request, LIMIT_DOWNLOAD, data->length))
            return PART_FAILED;
        exchange->request->bytes_down += data->length;
        return PART_DATA;
    case BODY_END:
        exchange->state = ENDED;
        return PART_END;
    case BODY_FLAWED:
        return fail(exchange, REASON_BAD_RESPONSE, exchange->body.scanner.flaw.text);
    default:
        return PART_WAIT;
    }
}

enum part exchange_receive(struct exchange *exchange, struct span *data)
{
    struct stream *stream = exchange->connector.upstream.stream;

    if (exchange->request->stage == STAGE_FAILED)
        return PART_FAILED;
    if (exchange->state < AWAITING_HEAD)
        return PART_WAIT;
    for (;;) {
        enum part part = exchange->state == AWAITING_HEAD ? take_head(exchange, &stream->in)
                                                          : take_body(exchange, &stream->in, data);
        if (part != PART_WAIT)
            return part;
        enum io state = stream_fill(stream);
        if (state != IO_OK)
            return state == IO_WAIT ? PART_WAIT : on_stream_end(exchange, state);
        exchange->may_retry = false;
    }
}

struct stream *exchange_take_stream(struct exchange *exchange)
{
    struct stream *stream = exchange->connector.upstream.stream;

    exchange->connector.upstream.stream = NULL;
    return stream;
}
