/* An exchange's side of an HTTP/1.1 connection to an origin. */
#include "proxy/http1/write.h"
#include "proxy/request/exchange.h"

static struct conn *conn_of(const struct exchange *exchange)
{
    return exchange->connector.upstream.conn;
}

static void send_head(struct exchange *exchange)
{
    const struct request *request = exchange->request;

    write_request_head(&conn_of(exchange)->out, exchange->head, &request->url,
                       request_uses_absolute_form(request) && !request->parent->is_origin
                           ? request->parent
                           : NULL);
}

static bool has_room(struct exchange *exchange)
{
    return conn_has_room(conn_of(exchange));
}

static void send_data(struct exchange *exchange, struct span data)
{
    write_body_to(conn_of(exchange), exchange->head->framing, data);
}

static void send_end(struct exchange *exchange, const struct fields *trailers)
{
    write_body_end(&conn_of(exchange)->out, exchange->head->framing, trailers);
}

static void half_close(struct exchange *exchange, bool clean)
{
    exchange->is_half_closed = true;
    exchange->ends_cleanly = clean;
}

static enum io flush(struct exchange *exchange)
{
    return exchange->is_half_closed ? conn_finish(conn_of(exchange), exchange->ends_cleanly)
                                    : conn_flush(conn_of(exchange));
}

static enum response_event take_head(struct exchange *exchange, struct buffer *in)
{
    struct head *response = &exchange->response;

    arena_free(&exchange->arena);
    enum parse_result result =
        parse_response(&exchange->scanner, in, &exchange->arena, exchange->head->method, response);
    if (result == PARSE_PARTIAL)
        return RESPONSE_WAIT;
    if (result == PARSE_ERROR)
        return exchange_fail(exchange, REASON_BAD_RESPONSE, exchange->scanner.error.text);
    response->closes |= head_has_unusual_body(exchange->head);
    body_init(&exchange->body, response, &exchange->arena);
    return response->status < 200 && response->status != 101 ? RESPONSE_INTERIM : RESPONSE_HEAD;
}

static enum response_event take_body(struct exchange *exchange, struct buffer *in,
                                     struct span *data)
{
    switch (body_next(&exchange->body, in, data)) {
    case BODY_DATA:
        return RESPONSE_DATA;
    case BODY_END:
        exchange->response.closes |= exchange->body.scanner.has_repaired;
        return RESPONSE_END;
    case BODY_ERROR:
        return exchange_fail(exchange, REASON_BAD_RESPONSE, exchange->body.scanner.error.text);
    default:
        return RESPONSE_WAIT;
    }
}

static enum response_event receive(struct exchange *exchange, struct span *data)
{
    struct conn *conn = conn_of(exchange);
    enum io state = IO_OK;

    for (; state == IO_OK; state = conn_fill(conn)) {
        exchange->may_retry &= !buffer_length(&conn->in);
        enum response_event event = exchange->state == AWAITING_HEAD
                                        ? take_head(exchange, &conn->in)
                                        : take_body(exchange, &conn->in, data);
        if (event != RESPONSE_WAIT)
            return event;
    }
    if (state == IO_WAIT)
        return RESPONSE_WAIT;
    exchange->ending = state;
    if (state == IO_END && exchange->state == IN_BODY &&
        exchange->response.framing == FRAMING_UNTIL_CLOSE)
        return RESPONSE_END;
    return exchange_lose_origin(exchange, state == IO_TRUNCATED ? "TLS ended without close_notify"
                                                                : conn->problem);
}

const struct backend_ops HTTP1_BACKEND = {.send_head = send_head,
                                          .has_room = has_room,
                                          .send = send_data,
                                          .send_end = send_end,
                                          .half_close = half_close,
                                          .flush = flush,
                                          .receive = receive};
