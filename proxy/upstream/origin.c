#include "proxy/upstream/origin.h"

#include "proxy/upstream/client_certificate.h"
#include "proxy/upstream/route.h"

/*
 * An origin may close an idle connection just as a request is sent. So a request that cannot be
 * repeated takes only a connection that has been idle for less than any likely keep-alive time.
 */
enum {
    MAX_IDLE_WITHOUT_RETRY = 1000 /* milliseconds */
};

_Static_assert(sizeof(struct origin) <= EXCHANGE_STORAGE, "the state must fit in the exchange");

static struct origin *origin_of(const struct exchange *exchange)
{
    return exchange->backend_state;
}

static void *accept_request(struct exchange *exchange)
{
    struct origin *origin = (void *)exchange->storage;

    origin->exchange = exchange;
    origin->needs_http1 = exchange->head->websocket;
    origin->pool_epoch = exchange->request->sandbox->pool.epoch;
    return origin;
}

static bool is_repeatable(const struct head *head)
{
    static const char *const idempotent[] = {"GET", "HEAD", "OPTIONS", "PUT", "DELETE", "TRACE"};

    for (size_t i = 0; head->framing == FRAMING_NONE && i < COUNT(idempotent); i++)
        if (span_is(head->method, idempotent[i]))
            return true;
    return false;
}

/*
 * NTLM, Negotiate and their like authenticate the connection and not the request. Any scheme that
 * is not known to hold for one request only is treated like them.
 */
static bool may_authenticate_connection(const struct head *head)
{
    static const char *const per_request[] = {"Basic", "Bearer", "Digest", "token",
                                              "AWS4-HMAC-SHA256"};

    for (size_t i = 0; i < head->fields.count; i++) {
        const struct field *field = &head->fields.items[i];
        if (!span_is_nocase(field->name, "Authorization"))
            continue;
        struct span scheme = span_first(field->value, span_find(field->value, " \t"));
        size_t known = 0;
        while (known < COUNT(per_request) && !span_is_nocase(scheme, per_request[known]))
            known++;
        if (known == COUNT(per_request))
            return true;
    }
    return false;
}

static unsigned peer_number(const struct request *request)
{
    return request->route.proxy ? request->route.proxy->number : 0;
}

static void send_head(struct origin *origin)
{
    struct client *client = origin->exchange->request->client;
    struct upstream *upstream = &origin->connector.upstream;

    origin->head = exchange_filter_head(origin->exchange);
    if (!origin->head)
        return;
    if (may_authenticate_connection(origin->head)) {
        upstream->pinned_to = client;
        client->has_pinned = true;
    }
    origin->protocol = conn_is_http2(upstream->conn) ? &HTTP2_PROTOCOL : &HTTP1_PROTOCOL;
    origin->state = ORIGIN_AWAITING_HEAD;
    origin->protocol->send_head(origin);
}

static void try_pool(struct origin *origin)
{
    struct request *request = origin->exchange->request;
    const struct lookup *lookup = &request->route.lookup;
    bool repeatable = is_repeatable(origin->exchange->head);
    struct pool_need need = {.origin = &request->url,
                             .addresses = lookup->addresses,
                             .count = request_uses_absolute_form(request) ? 0 : lookup->count,
                             .max_idle = repeatable ? POOL_IDLE_TIMEOUT : MAX_IDLE_WITHOUT_RETRY,
                             .only_http1 = origin->needs_http1,
                             .peer = peer_number(request),
                             .client = request->client,
                             .has_pinned = request->client->has_pinned};
    struct upstream pooled = pool_take(&request->sandbox->pool, &need);

    origin->state = ORIGIN_CONNECTING;
    if (!pooled.conn)
        return;
    conn_move(pooled.conn, request->task);
    origin->connector.upstream = pooled;
    origin->may_retry = repeatable;
    request->route.dialled = pooled.address;
    send_head(origin);
}

static bool has_sent_head(const struct origin *origin)
{
    return origin->state == ORIGIN_AWAITING_HEAD || origin->state == ORIGIN_IN_BODY;
}

static bool open_connection(struct exchange *exchange)
{
    struct origin *origin = origin_of(exchange);
    struct request *request = exchange->request;
    enum tls_mode tls_mode = request->url.scheme != SCHEME_HTTPS ? NO_TLS
                             : origin->needs_http1               ? TLS_HTTP1
                                                                 : TLS_ANY_HTTP;

    if (origin->state == ORIGIN_ROUTING && origin_route_authorize(request) == GATE_ALLOW)
        try_pool(origin);
    if (origin->state == ORIGIN_CONNECTING && !request_has_failed(request) &&
        connector_step(&origin->connector, request, tls_mode) == IO_OK)
        send_head(origin);
    return has_sent_head(origin);
}

static bool has_room(struct exchange *exchange)
{
    return origin_of(exchange)->protocol->has_room(origin_of(exchange));
}

static void send_data(struct exchange *exchange, struct span data)
{
    origin_of(exchange)->protocol->send(origin_of(exchange), data);
}

static void send_end(struct exchange *exchange, const struct fields *trailers)
{
    origin_of(exchange)->protocol->send_end(origin_of(exchange), trailers);
}

static void half_close(struct exchange *exchange, bool clean)
{
    origin_of(exchange)->protocol->half_close(origin_of(exchange), clean);
}

static enum io flush(struct exchange *exchange)
{
    return origin_of(exchange)->protocol->flush(origin_of(exchange));
}

enum response_event origin_lose_connection(struct origin *origin, const char *detail)
{
    struct exchange *exchange = origin->exchange;
    const struct conn *conn = origin->connector.upstream.conn;

    if (!origin->may_retry && conn && conn->route.is_broken)
        return exchange_fail(exchange, REASON_NETWORK_CHANGED, conn->problem);
    if (origin->state == ORIGIN_AWAITING_HEAD && origin->connector.has_begun &&
        client_certificate_fail(conn, exchange->request))
        return RESPONSE_FAILED;
    if (!origin->may_retry)
        return exchange_fail(exchange, REASON_ORIGIN_CLOSED, detail);
    origin->may_retry = false;
    connector_clear(&origin->connector);
    origin->state = ORIGIN_CONNECTING;
    task_wake(exchange->request->task);
    return RESPONSE_WAIT;
}

static enum response_event check_head(struct origin *origin)
{
    struct exchange *exchange = origin->exchange;
    const struct head *response = &exchange->response;

    if (response->status == 101 && !(response->websocket && origin->head->websocket))
        return exchange_fail(exchange, REASON_BAD_RESPONSE,
                             "it switches to a protocol that was not offered");
    if (response->status == 407 && request_uses_absolute_form(exchange->request))
        return exchange_fail(exchange, REASON_PARENT_ERROR,
                             "it answered 407, so check upstream.auth");
    if (response->status == 407)
        return exchange_fail(exchange, REASON_BAD_RESPONSE, "it asks for a proxy's credentials");
    client_certificate_notice(origin->connector.upstream.conn, exchange->request, response->status);
    origin->state = ORIGIN_IN_BODY;
    return RESPONSE_HEAD;
}

static enum response_event receive(struct exchange *exchange, struct span *data)
{
    struct origin *origin = origin_of(exchange);
    enum response_event event =
        has_sent_head(origin) ? origin->protocol->receive(origin, data) : RESPONSE_WAIT;

    return event == RESPONSE_HEAD ? check_head(origin) : event;
}

static struct conn *take_conn(struct exchange *exchange)
{
    struct upstream *upstream = &origin_of(exchange)->connector.upstream;
    struct conn *conn = upstream->conn;

    upstream->conn = NULL;
    return conn;
}

static size_t origin_memory(const struct exchange *exchange)
{
    return upstream_memory(origin_of(exchange)->connector.upstream);
}

/* After a whole exchange, the connection goes back to the pool if it can be used again. */
static void free_origin(struct exchange *exchange)
{
    struct origin *origin = origin_of(exchange);
    struct request *request = exchange->request;
    struct upstream *upstream = &origin->connector.upstream;

    if (exchange->has_ended && exchange->has_sent_all) {
        upstream->peer = peer_number(request);
        if (!origin->is_half_closed && !exchange->response.closes &&
            origin->pool_epoch == request->sandbox->pool.epoch && flush(exchange) == IO_OK)
            pool_put(&request->sandbox->pool, &request->url, *upstream);
        else
            upstream_close(*upstream);
        *upstream = (struct upstream){0};
    }
    connector_clear(&origin->connector);
}

const struct backend ORIGIN_BACKEND = {.accept = accept_request,
                                       .receive = receive,
                                       .open = open_connection,
                                       .has_room = has_room,
                                       .send = send_data,
                                       .send_end = send_end,
                                       .half_close = half_close,
                                       .flush = flush,
                                       .take_conn = take_conn,
                                       .memory = origin_memory,
                                       .free = free_origin};
