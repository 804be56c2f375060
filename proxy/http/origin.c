/* An exchange's side of an HTTP/1.1 connection to an origin. */
#include "proxy/exchange.h"
#include "proxy/http/write.h"

static struct stream *stream_of(const struct exchange *exchange)
{
    return exchange->connector.upstream.stream;
}

static void send_head(struct exchange *exchange)
{
    const struct request *request = exchange->request;

    write_request_head(
        &stream_of(exchange)->out, exchange->head, &request->url,
        request_is_forwarded(request) && !request->parent->is_origin ? request->parent : NULL);
}

static bool has_room(struct exchange *exchange)
{
    return stream_has_room(stream_of(exchange));
}

static void send_data(struct exchange *exchange, struct span data)
{
    write_body_to(stream_of(exchange), exchange->head->framing, data);
}

static void send_end(struct exchange *exchange, const struct fields *trailers)
{
    write_body_end(&stream_of(exchange)->out, exchange->head->framing, trailers);
}

static void half_close(struct exchange *exchange, bool clean)
{
    exchange->is_half_closed = true;
    exchange->ends_cleanly = clean;
}

static enum io flush(struct exchange *exchange)
{
    return exchange->is_half_closed ? stream_finish(stream_of(exchange), exchange->ends_cleanly)
                                    : stream_flush(stream_of(exchange));
}

static enum part take_head(struct exchange *exchange, struct buffer *in)
{
    struct head *response = &exchange->response;

    arena_free(&exchange->arena);
    enum parse_result result =
        parse_response(&exchange->scanner, in, &exchange->arena, exchange->head->method, response);
    if (result == PARSE_PARTIAL)
        return PART_WAIT;
    if (result == PARSE_FLAWED)
        return exchange_fail(exchange, REASON_BAD_RESPONSE, exchange->scanner.flaw.text);
    response->closes |= head_has_unusual_body(exchange->head);
    body_init(&exchange->body, response, &exchange->arena);
    return response->status < 200 && response->status != 101 ? PART_INTERIM : PART_HEAD;
}

static enum part take_body(struct exchange *exchange, struct buffer *in, struct span *data)
{
    switch (body_next(&exchange->body, in, data)) {
    case BODY_DATA:
        return PART_DATA;
    case BODY_END:
        exchange->response.closes |= exchange->body.scanner.has_repaired;
        return PART_END;
    case BODY_FLAWED:
        return exchange_fail(exchange, REASON_BAD_RESPONSE, exchange->body.scanner.flaw.text);
    default:
        return PART_WAIT;
    }
}

static enum part receive(struct exchange *exchange, struct span *data)
{
    struct stream *stream = stream_of(exchange);
    enum io state = IO_OK;

    for (; state == IO_OK; state = stream_fill(stream)) {
        exchange->may_retry &= !buffer_length(&stream->in);
        enum part part = exchange->state == AWAITING_HEAD ? take_head(exchange, &stream->in)
                                                          : take_body(exchange, &stream->in, data);
        if (part != PART_WAIT)
            return part;
    }
    if (state == IO_WAIT)
        return PART_WAIT;
    exchange->ending = state;
    if (state == IO_END && exchange->state == IN_BODY &&
        exchange->response.framing == FRAMING_UNTIL_CLOSE)
        return PART_END;
    return exchange_lose_origin(exchange, state == IO_CUT ? "TLS ended without close_notify"
                                                          : stream->problem);
}

const struct dialect HTTP1_DIALECT = {.send_head = send_head,
                                      .has_room = has_room,
                                      .send = send_data,
                                      .send_end = send_end,
                                      .half_close = half_close,
                                      .flush = flush,
                                      .receive = receive};
