#include "proxy/request/exchange.h"

#include "proxy/filter/secrets.h"
#include "proxy/http1/write.h"
#include "proxy/registry/handler.h"
#include "proxy/request/gate.h"
#include "proxy/squid/headers.h"
#include "proxy/status/pages.h"
#include "proxy/upstream/client_certificate.h"

/*
 * An origin may close an idle connection just as a request sets out. One that cannot be sent again
 * takes only a connection that is fresher than any origin's keep-alive time is likely to be.
 */
enum {
    MAX_IDLE_WITHOUT_RETRY = 1000
};

void exchange_init_subrequest(struct exchange *exchange, struct request *request,
                              const struct head *head)
{
    *exchange = (struct exchange){.request = request,
                                  .head = head,
                                  .needs_http1 = head->websocket,
                                  .pool_epoch = request->sandbox->pool.epoch};
}

void exchange_init(struct exchange *exchange, struct request *request, const struct head *head)
{
    exchange_init_subrequest(exchange, request, head);
    if (request->stage == STAGE_FAILED)
        return;
    if ((exchange->handler = registry_handler_new(exchange)))
        exchange->backend = &REGISTRY_BACKEND;
    exchange->is_local = exchange->handler || status_pages_answer(exchange);
    if (exchange->is_local)
        exchange->state = AWAITING_HEAD;
}

/* A registry handler's own exchanges are charged, and so the one that it answers is not. */
static bool charge(struct exchange *exchange, enum limit limit, uint64_t bytes, uint64_t *count)
{
    if (exchange->is_local)
        return true;
    if (!request_charge(exchange->request, limit, bytes))
        return false;
    *count += bytes;
    return true;
}

/* HTTP/2 is charged as HTTP/1.1 would be, so that compression gains a sandbox nothing. */
static bool charge_overhead(struct exchange *exchange, uint64_t bytes)
{
    return exchange->is_local || request_charge_overhead(exchange->request, bytes);
}

static bool is_reusable(struct exchange *exchange)
{
    return !exchange->is_half_closed && !exchange->response.closes &&
           exchange->pool_epoch == exchange->request->sandbox->pool.epoch &&
           exchange->backend->flush(exchange) == IO_OK;
}

static void release_upstream(struct exchange *exchange)
{
    struct request *request = exchange->request;
    struct upstream *upstream = &exchange->connector.upstream;

    upstream->peer = request->parent ? request->parent->number : 0;
    if (is_reusable(exchange))
        pool_put(&request->sandbox->pool, &request->url, *upstream);
    else
        upstream_close(*upstream);
    *upstream = (struct upstream){0};
}

size_t exchange_memory(const struct exchange *exchange)
{
    return arena_memory(&exchange->arena) + upstream_memory(exchange->connector.upstream) +
           secret_filter_memory(exchange->secrets) + registry_handler_memory(exchange->handler);
}

void exchange_clear(struct exchange *exchange)
{
    if (exchange->state == ENDED && !exchange->is_local && exchange->has_sent_all)
        release_upstream(exchange);
    registry_handler_free(exchange->handler);
    secret_filter_free(exchange->secrets);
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

/*
 * NTLM, Negotiate and their like sign in the connection and not the request. So does any scheme
 * that is not known to hold for one request only.
 */
static bool may_sign_in_connection(const struct head *head)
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

static void send_head(struct exchange *exchange)
{
    const struct head *head = exchange->head;

    if (!charge_overhead(exchange, write_request_head_size(head, &exchange->request->url)))
        return;
    if (!exchange->secrets && (exchange->secrets = secret_filter_new(exchange->request)))
        exchange->head = secret_filter_inject(exchange->secrets, exchange->request, head);
    if (may_sign_in_connection(exchange->head)) {
        exchange->connector.upstream.pinned_to = exchange->request->client;
        exchange->request->client->has_pinned = true;
    }
    exchange->backend =
        conn_is_http2(exchange->connector.upstream.conn) ? &HTTP2_BACKEND : &HTTP1_BACKEND;
    exchange->state = AWAITING_HEAD;
    exchange->backend->send_head(exchange);
}

static void try_pool(struct exchange *exchange)
{
    struct request *request = exchange->request;
    bool repeatable = can_be_repeated(exchange->head);
    struct pool_need need = {.origin = &request->url,
                             .addresses = request->lookup.addresses,
                             .count =
                                 request_uses_absolute_form(request) ? 0 : request->lookup.count,
                             .max_idle = repeatable ? POOL_IDLE_TIMEOUT : MAX_IDLE_WITHOUT_RETRY,
                             .only_http1 = exchange->needs_http1,
                             .peer = request->parent ? request->parent->number : 0,
                             .client = request->client,
                             .has_pinned = request->client->has_pinned};
    struct upstream pooled = pool_take(&request->sandbox->pool, &need);

    exchange->state = CONNECTING;
    if (!pooled.conn)
        return;
    conn_move(pooled.conn, request->task);
    exchange->connector.upstream = pooled;
    exchange->may_retry = repeatable;
    request->dialled = pooled.address;
    send_head(exchange);
}

bool exchange_open(struct exchange *exchange)
{
    struct request *request = exchange->request;
    enum tls_mode security = request->url.scheme != SCHEME_HTTPS ? NO_TLS
                             : exchange->needs_http1             ? TLS_HTTP1
                                                                 : TLS_ANY_HTTP;

    if (exchange->state == AT_GATE && gate_authorize(request) == GATE_ALLOW)
        try_pool(exchange);
    if (exchange->state == CONNECTING && request->stage == STAGE_AUTHORIZED &&
        connector_step(&exchange->connector, request, security) == IO_OK)
        send_head(exchange);
    return exchange->state >= AWAITING_HEAD;
}

bool exchange_has_room(struct exchange *exchange)
{
    return exchange->request->stage != STAGE_FAILED && exchange->backend->has_room(exchange);
}

void exchange_send(struct exchange *exchange, struct span data)
{
    if (charge_overhead(exchange, write_body_size(exchange->head->framing, data.length)) &&
        charge(exchange, LIMIT_UPLOAD, data.length, &exchange->request->bytes_up))
        exchange->backend->send(exchange, data);
}

void exchange_send_end(struct exchange *exchange, const struct fields *trailers)
{
    /* In HTTP/2 a body that has a length can have trailers too. */
    enum framing framing = trailers->count ? FRAMING_CHUNKED : exchange->head->framing;

    if (!charge_overhead(exchange, write_body_end_size(framing, trailers)))
        return;
    exchange->backend->send_end(exchange, trailers);
    exchange->has_sent_all = true;
}

void exchange_half_close(struct exchange *exchange, bool clean)
{
    exchange->backend->half_close(exchange, clean);
}

void exchange_flush(struct exchange *exchange)
{
    /* If this fails, the origin may still have answered early: reading will tell. */
    exchange->backend->flush(exchange);
}

bool exchange_is_uploading(struct exchange *exchange)
{
    enum io state = exchange->backend->flush(exchange);

    if ((state == IO_OK && exchange->has_sent_all) || exchange->head->framing == FRAMING_NONE)
        return false;
    if (state != IO_FAILED && exchange->response.status < 300 &&
        exchange->response.framing != FRAMING_UNTIL_CLOSE &&
        exchange->request->stage != STAGE_FAILED)
        return true;
    exchange_fail(exchange, REASON_ORIGIN_CLOSED, "it answered before the upload ended");
    return false;
}

enum response_event exchange_fail(struct exchange *exchange, enum reason reason, const char *detail)
{
    request_fail(exchange->request, reason, 0, detail);
    return RESPONSE_FAILED;
}

enum response_event exchange_lose_origin(struct exchange *exchange, const char *detail)
{
    const struct conn *conn = exchange->connector.upstream.conn;

    if (!exchange->may_retry && conn && conn->route.is_broken)
        return exchange_fail(exchange, REASON_NETWORK_CHANGED, conn->problem);
    if (exchange->state == AWAITING_HEAD && exchange->connector.has_begun &&
        client_certificate_fail(exchange->connector.upstream.conn, exchange->request))
        return RESPONSE_FAILED;
    if (!exchange->may_retry)
        return exchange_fail(exchange, REASON_ORIGIN_CLOSED, detail);
    exchange->may_retry = false;
    connector_clear(&exchange->connector);
    exchange->state = CONNECTING;
    task_wake(exchange->request->task);
    return RESPONSE_WAIT;
}

static enum response_event check_head(struct exchange *exchange)
{
    const struct head *response = &exchange->response;

    if (response->status == 101 && !(response->websocket && exchange->head->websocket))
        return exchange_fail(exchange, REASON_BAD_RESPONSE,
                             "it switches to a protocol that was not offered");
    if (response->status == 407 && request_uses_absolute_form(exchange->request))
        return exchange_fail(exchange, REASON_PARENT_ERROR,
                             "it answered 407, so check upstream.auth");
    if (response->status == 407)
        return exchange_fail(exchange, REASON_BAD_RESPONSE, "it asks for a proxy's credentials");
    client_certificate_notice(exchange->connector.upstream.conn, exchange->request,
                              response->status);
    exchange->state = IN_BODY;
    return RESPONSE_HEAD;
}

/* The origin's next part or, with empty data, the secret filter's turn to decode more of what it
 * has. */
static enum response_event receive_for_secrets(struct exchange *exchange, struct span *data)
{
    if (!secret_filter_has_more(exchange->secrets))
        return exchange->backend->receive(exchange, data);
    *data = (struct span){0};
    if (!task_must_yield(exchange->request->task))
        return RESPONSE_DATA;
    task_wake(exchange->request->task);
    return RESPONSE_WAIT;
}

/* The origin's next part, with no secret in it. */
static enum response_event receive_redacted(struct exchange *exchange, struct span *data)
{
    struct secret_filter *secrets = exchange->secrets;
    enum response_event event;

    if (exchange->has_ended)
        return RESPONSE_END;
    do {
        event = receive_for_secrets(exchange, data);
    } while (event == RESPONSE_DATA &&
             !(*data = secret_filter_redact_body(secrets, *data, false)).length &&
             !secret_filter_problem(secrets));
    if (event == RESPONSE_HEAD || event == RESPONSE_INTERIM)
        secret_filter_redact_head(secrets, &exchange->response, &exchange->arena);
    if (event == RESPONSE_END) {
        exchange->has_ended = true;
        secret_filter_redact_fields(secrets, &exchange->body.trailers, &exchange->arena);
        *data = secret_filter_redact_body(secrets, (struct span){0}, true);
        event = data->length ? RESPONSE_DATA : RESPONSE_END;
    }
    return secret_filter_problem(secrets)
               ? exchange_fail(exchange, REASON_BAD_RESPONSE, secret_filter_problem(secrets))
               : event;
}

enum response_event exchange_receive(struct exchange *exchange, struct span *data)
{
    struct request *request = exchange->request;

    if (request->stage == STAGE_FAILED)
        return RESPONSE_FAILED;
    enum response_event event = exchange->state < AWAITING_HEAD ? RESPONSE_WAIT
                                : exchange->secrets             ? receive_redacted(exchange, data)
                                                    : exchange->backend->receive(exchange, data);
    if (event == RESPONSE_HEAD || event == RESPONSE_INTERIM) {
        const char *problem = squid_check_response(request, &exchange->response);
        if (problem)
            return exchange_fail(exchange, REASON_BAD_RESPONSE, problem);
        squid_adapt_response(request, &exchange->response);
    }
    if (event == RESPONSE_HEAD)
        return check_head(exchange);
    if (event == RESPONSE_DATA &&
        !charge(exchange, LIMIT_DOWNLOAD, data->length, &request->bytes_down))
        return RESPONSE_FAILED;
    if (event == RESPONSE_END)
        exchange->state = ENDED;
    return event;
}

struct conn *exchange_take_conn(struct exchange *exchange)
{
    struct conn *conn = exchange->connector.upstream.conn;

    exchange->connector.upstream.conn = NULL;
    return conn;
}
