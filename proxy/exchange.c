#include "proxy/exchange.h"

#include "proxy/gate.h"
#include "proxy/http/write.h"
#include "proxy/packages/clerk.h"
#include "proxy/pages/pages.h"
#include "proxy/squid/manners.h"
#include "proxy/upstream/client_certificate.h"
#include "proxy/veil.h"

/*
 * An origin may close an idle connection just as a request sets out. One that cannot be sent again
 * takes only a connection that is fresher than any origin's keep-alive time is likely to be.
 */
enum {
    MAX_IDLE_WITHOUT_RETRY = 1000
};

void exchange_init_leg(struct exchange *exchange, struct request *request, const struct head *head)
{
    *exchange = (struct exchange){.request = request,
                                  .head = head,
                                  .needs_http1 = head->websocket,
                                  .pool_epoch = request->sandbox->pool.epoch};
}

void exchange_init(struct exchange *exchange, struct request *request, const struct head *head)
{
    exchange_init_leg(exchange, request, head);
    if (request->stage == STAGE_FAILED)
        return;
    if ((exchange->clerk = clerk_new(exchange)))
        exchange->dialect = &CLERK_DIALECT;
    exchange->is_local = exchange->clerk || pages_answer(exchange);
    if (exchange->is_local)
        exchange->state = AWAITING_HEAD;
}

/* A clerk's own exchanges are charged, and so the one that it answers is not. */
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
           exchange->dialect->flush(exchange) == IO_OK;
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
           veil_memory(exchange->veil) + clerk_memory(exchange->clerk);
}

void exchange_clear(struct exchange *exchange)
{
    if (exchange->state == ENDED && !exchange->is_local && exchange->has_sent_all)
        release_upstream(exchange);
    clerk_free(exchange->clerk);
    veil_free(exchange->veil);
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
    if (!exchange->veil && (exchange->veil = veil_new(exchange->request)))
        exchange->head = veil_lift(exchange->veil, exchange->request, head);
    if (may_sign_in_connection(exchange->head)) {
        exchange->connector.upstream.pinned_to = exchange->request->client;
        exchange->request->client->has_pinned = true;
    }
    exchange->dialect =
        stream_speaks_http2(exchange->connector.upstream.stream) ? &HTTP2_DIALECT : &HTTP1_DIALECT;
    exchange->state = AWAITING_HEAD;
    exchange->dialect->send_head(exchange);
}

static void try_pool(struct exchange *exchange)
{
    struct request *request = exchange->request;
    bool repeatable = can_be_repeated(exchange->head);
    struct pool_need need = {.origin = &request->url,
                             .addresses = request->lookup.addresses,
                             .count = request_is_forwarded(request) ? 0 : request->lookup.count,
                             .max_idle = repeatable ? POOL_IDLE_TIMEOUT : MAX_IDLE_WITHOUT_RETRY,
                             .only_http1 = exchange->needs_http1,
                             .peer = request->parent ? request->parent->number : 0,
                             .client = request->client,
                             .has_pinned = request->client->has_pinned};
    struct upstream pooled = pool_take(&request->sandbox->pool, &need);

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
    enum security security = request->url.scheme != SCHEME_HTTPS ? NO_TLS
                             : exchange->needs_http1             ? TLS_HTTP1
                                                                 : TLS_ANY_HTTP;

    if (exchange->state == AT_GATE && gate_pass(request) == GATE_OPEN)
        try_pool(exchange);
    if (exchange->state == CONNECTING && request->stage == STAGE_PASSED &&
        connector_step(&exchange->connector, request, security) == IO_OK)
        send_head(exchange);
    return exchange->state >= AWAITING_HEAD;
}

bool exchange_has_room(struct exchange *exchange)
{
    return exchange->request->stage != STAGE_FAILED && exchange->dialect->has_room(exchange);
}

void exchange_send(struct exchange *exchange, struct span data)
{
    if (charge_overhead(exchange, write_body_size(exchange->head->framing, data.length)) &&
        charge(exchange, LIMIT_UPLOAD, data.length, &exchange->request->bytes_up))
        exchange->dialect->send(exchange, data);
}

void exchange_send_end(struct exchange *exchange, const struct fields *trailers)
{
    /* In HTTP/2 a body that has a length can have trailers too. */
    enum framing framing = trailers->count ? FRAMING_CHUNKED : exchange->head->framing;

    if (!charge_overhead(exchange, write_body_end_size(framing, trailers)))
        return;
    exchange->dialect->send_end(exchange, trailers);
    exchange->has_sent_all = true;
}

void exchange_half_close(struct exchange *exchange, bool clean)
{
    exchange->dialect->half_close(exchange, clean);
}

void exchange_flush(struct exchange *exchange)
{
    /* If this fails, the origin may still have answered early: reading will tell. */
    exchange->dialect->flush(exchange);
}

bool exchange_is_uploading(struct exchange *exchange)
{
    enum io state = exchange->dialect->flush(exchange);

    if ((state == IO_OK && exchange->has_sent_all) || exchange->head->framing == FRAMING_NONE)
        return false;
    if (state != IO_FAILED && exchange->response.status < 300 &&
        exchange->response.framing != FRAMING_UNTIL_CLOSE &&
        exchange->request->stage != STAGE_FAILED)
        return true;
    exchange_fail(exchange, REASON_ORIGIN_CLOSED, "it answered before the upload ended");
    return false;
}

enum part exchange_fail(struct exchange *exchange, enum reason reason, const char *detail)
{
    request_fail(exchange->request, reason, 0, detail);
    return PART_FAILED;
}

enum part exchange_lose_origin(struct exchange *exchange, const char *detail)
{
    const struct stream *stream = exchange->connector.upstream.stream;

    if (!exchange->may_retry && stream && stream->route.is_broken)
        return exchange_fail(exchange, REASON_NETWORK_CHANGED, stream->problem);
    if (exchange->state == AWAITING_HEAD && exchange->connector.has_begun &&
        client_certificate_fail(exchange->connector.upstream.stream, exchange->request))
        return PART_FAILED;
    if (!exchange->may_retry)
        return exchange_fail(exchange, REASON_ORIGIN_CLOSED, detail);
    exchange->may_retry = false;
    connector_clear(&exchange->connector);
    exchange->state = CONNECTING;
    task_wake(exchange->request->task);
    return PART_WAIT;
}

static enum part check_head(struct exchange *exchange)
{
    const struct head *response = &exchange->response;

    if (response->status == 101 && !(response->websocket && exchange->head->websocket))
        return exchange_fail(exchange, REASON_BAD_RESPONSE,
                             "it switches to a protocol that was not offered");
    if (response->status == 407 && request_is_forwarded(exchange->request))
        return exchange_fail(exchange, REASON_PARENT_ERROR,
                             "it answered 407, so check upstream.auth");
    if (response->status == 407)
        return exchange_fail(exchange, REASON_BAD_RESPONSE, "it asks for a proxy's credentials");
    client_certificate_notice(exchange->connector.upstream.stream, exchange->request,
                              response->status);
    exchange->state = IN_BODY;
    return PART_HEAD;
}

/* The origin's next part or, with empty data, the veil's turn to decode more of what it has. */
static enum part receive_for_veil(struct exchange *exchange, struct span *data)
{
    if (!veil_has_more(exchange->veil))
        return exchange->dialect->receive(exchange, data);
    *data = (struct span){0};
    if (!task_must_yield(exchange->request->task))
        return PART_DATA;
    task_wake(exchange->request->task);
    return PART_WAIT;
}

/* The origin's next part, with no secret in it. */
static enum part receive_veiled(struct exchange *exchange, struct span *data)
{
    struct veil *veil = exchange->veil;
    enum part part;

    if (exchange->has_ended)
        return PART_END;
    do {
        part = receive_for_veil(exchange, data);
    } while (part == PART_DATA && !(*data = veil_cover_body(veil, *data, false)).length &&
             !veil_problem(veil));
    if (part == PART_HEAD || part == PART_INTERIM)
        veil_cover_head(veil, &exchange->response, &exchange->arena);
    if (part == PART_END) {
        exchange->has_ended = true;
        veil_cover_fields(veil, &exchange->body.trailers, &exchange->arena);
        *data = veil_cover_body(veil, (struct span){0}, true);
        part = data->length ? PART_DATA : PART_END;
    }
    return veil_problem(veil) ? exchange_fail(exchange, REASON_BAD_RESPONSE, veil_problem(veil))
                              : part;
}

enum part exchange_receive(struct exchange *exchange, struct span *data)
{
    struct request *request = exchange->request;

    if (request->stage == STAGE_FAILED)
        return PART_FAILED;
    enum part part = exchange->state < AWAITING_HEAD ? PART_WAIT
                     : exchange->veil                ? receive_veiled(exchange, data)
                                                     : exchange->dialect->receive(exchange, data);
    if (part == PART_HEAD || part == PART_INTERIM) {
        const char *problem = manners_check_response(request, &exchange->response);
        if (problem)
            return exchange_fail(exchange, REASON_BAD_RESPONSE, problem);
        manners_adapt_response(request, &exchange->response);
    }
    if (part == PART_HEAD)
        return check_head(exchange);
    if (part == PART_DATA && !charge(exchange, LIMIT_DOWNLOAD, data->length, &request->bytes_down))
        return PART_FAILED;
    if (part == PART_END)
        exchange->state = ENDED;
    return part;
}

struct stream *exchange_take_stream(struct exchange *exchange)
{
    struct stream *stream = exchange->connector.upstream.stream;

    exchange->connector.upstream.stream = NULL;
    return stream;
}
