/* Speaks HTTP/1.1 for the origin backend. */
#include "proxy/upstream/origin.h"
#include "proxy/http1/write.h"

static struct conn *conn_of(const struct origin *origin)
{
    return origin->connector.upstream.conn;
}

static void send_head(struct origin *origin)
{
    const struct request *request = origin->exchange->request;

    write_request_head(&conn_of(origin)->out, origin->head, &request->url,
                       request_uses_absolute_form(request) && !request->route.proxy->is_origin
                           ? request->route.proxy
                           : NULL);
}

static bool has_room(struct origin *origin)
{
    return conn_has_room(conn_of(origin));
}

static void send_data(struct origin *origin, struct span data)
{
    write_body_to(conn_of(origin), origin->head->framing, data);
}

static void send_end(struct origin *origin, const struct fields *trailers)
{
    write_body_end(&conn_of(origin)->out, origin->head->framing, trailers);
}

static void half_close(struct origin *origin, bool clean)
{
    origin->is_half_closed = true;
    origin->ends_cleanly = clean;
}

static enum io flush(struct origin *origin)
{
    return origin->is_half_closed ? conn_finish(conn_of(origin), origin->ends_cleanly)
                                  : conn_flush(conn_of(origin));
}

static enum response_event parse_head(struct origin *origin, struct buffer *in)
{
    struct head *response = &origin->exchange->response;

    arena_free(&origin->exchange->arena);
    enum parse_result result = parse_response(&origin->scanner, in, &origin->exchange->arena,
                                              origin->head->method, response);
    if (result == PARSE_PARTIAL)
        return RESPONSE_WAIT;
    if (result == PARSE_ERROR)
        return exchange_fail(origin->exchange, REASON_BAD_RESPONSE, origin->scanner.error.text);
    response->closes |= head_has_unusual_body(origin->head);
    body_init(&origin->body, response, &origin->exchange->arena);
    return response->status < 200 && response->status != 101 ? RESPONSE_INTERIM : RESPONSE_HEAD;
}

static enum response_event parse_body(struct origin *origin, struct buffer *in, struct span *data)
{
    switch (body_next(&origin->body, in, data)) {
    case BODY_DATA:
        return RESPONSE_DATA;
    case BODY_END:
        origin->exchange->response.closes |= origin->body.scanner.has_repaired;
        origin->exchange->trailers = origin->body.trailers;
        return RESPONSE_END;
    case BODY_ERROR:
        return exchange_fail(origin->exchange, REASON_BAD_RESPONSE,
                             origin->body.scanner.error.text);
    default:
        return RESPONSE_WAIT;
    }
}

static enum response_event receive(struct origin *origin, struct span *data)
{
    struct conn *conn = conn_of(origin);
    enum io state = IO_OK;

    for (; state == IO_OK; state = conn_fill(conn)) {
        origin->may_retry &= !buffer_length(&conn->in);
        enum response_event event = origin->state == ORIGIN_AWAITING_HEAD
                                        ? parse_head(origin, &conn->in)
                                        : parse_body(origin, &conn->in, data);
        if (event != RESPONSE_WAIT)
            return event;
    }
    if (state == IO_WAIT)
        return RESPONSE_WAIT;
    origin->exchange->is_truncated = state == IO_TRUNCATED;
    if (state == IO_END && origin->state == ORIGIN_IN_BODY &&
        origin->exchange->response.framing == FRAMING_UNTIL_CLOSE)
        return RESPONSE_END;
    return origin_lose_connection(origin, state == IO_TRUNCATED ? "TLS ended without close_notify"
                                                                : conn->problem);
}

const struct origin_protocol HTTP1_PROTOCOL = {.send_head = send_head,
                                               .has_room = has_room,
                                               .send = send_data,
                                               .send_end = send_end,
                                               .half_close = half_close,
                                               .flush = flush,
                                               .receive = receive};
