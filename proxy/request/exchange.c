#include "proxy/request/exchange.h"

/* NOLINTBEGIN(bugprone-macro-parentheses): `slot` is the name of a new variable */
#define FOR_EACH_SLOT(slot, exchange)            \
    for (__auto_type slot = (exchange)->filters; \
         (slot) < (exchange)->filters + (exchange)->filter_count; (slot)++)
/* NOLINTEND(bugprone-macro-parentheses) */

static bool offer(struct exchange *exchange, const struct backend *backend)
{
    exchange->backend_state = backend->accept(exchange);
    exchange->backend = exchange->backend_state ? backend : NULL;
    return exchange->backend;
}

static void reset(struct exchange *exchange, struct request *request, const struct head *head)
{
    *exchange = (struct exchange){.request = request, .head = head};
    request->body_source = head->websocket                 ? BODY_SOURCE_WEBSOCKET
                           : head->framing == FRAMING_NONE ? BODY_SOURCE_NONE
                                                           : BODY_SOURCE_STREAMED;
}

void exchange_init_after(struct exchange *exchange, struct request *request,
                         const struct head *head, const struct backend *previous)
{
    const struct backend *const *backend = request->client->pipeline->backends;

    reset(exchange, request, head);
    while (previous && *backend++ != previous)
        ;
    while (!request_has_failed(request) && !offer(exchange, *backend))
        backend++;
}

void exchange_init(struct exchange *exchange, struct request *request, const struct head *head)
{
    exchange_init_after(exchange, request, head, NULL);
}

void exchange_init_with(struct exchange *exchange, struct request *request, const struct head *head,
                        const struct backend *backend)
{
    reset(exchange, request, head);
    offer(exchange, backend);
}

size_t exchange_memory(const struct exchange *exchange)
{
    size_t bytes = arena_memory(&exchange->arena);

    if (exchange->backend && exchange->backend->memory)
        bytes += exchange->backend->memory(exchange);
    FOR_EACH_SLOT (slot, exchange)
        bytes += slot->filter->memory ? slot->filter->memory(slot) : 0;
    return bytes;
}

void exchange_clear(struct exchange *exchange)
{
    if (exchange->backend && exchange->backend->free)
        exchange->backend->free(exchange);
    FOR_EACH_SLOT (slot, exchange)
        if (slot->filter->free)
            slot->filter->free(slot);
    arena_free(&exchange->arena);
    *exchange = (struct exchange){0};
}

bool exchange_open(struct exchange *exchange)
{
    return !request_has_failed(exchange->request) &&
           (!exchange->backend->open || exchange->backend->open(exchange));
}

static void open_filters(struct exchange *exchange)
{
    exchange->has_opened_filters = true;
    FOR_EACH_FILTER (filter, exchange->request->client->pipeline) {
        struct filter_slot *slot = &exchange->filters[exchange->filter_count];
        *slot = (struct filter_slot){.filter = *filter, .exchange = exchange};
        exchange->filter_count += !slot->filter->open || slot->filter->open(slot);
    }
}

const struct head *exchange_filter_head(struct exchange *exchange)
{
    const struct head *head = exchange->head;

    if (!exchange->has_opened_filters)
        open_filters(exchange);
    FOR_EACH_SLOT (slot, exchange)
        if (head && slot->filter->send_head)
            head = slot->filter->send_head(slot, head);
    return head;
}

bool exchange_has_room(struct exchange *exchange)
{
    return !request_has_failed(exchange->request) &&
           (!exchange->backend->has_room || exchange->backend->has_room(exchange));
}

void exchange_send(struct exchange *exchange, struct span data)
{
    FOR_EACH_SLOT (slot, exchange)
        if (slot->filter->send && !slot->filter->send(slot, data))
            return;
    if (exchange->backend->send)
        exchange->backend->send(exchange, data);
}

void exchange_send_end(struct exchange *exchange, const struct fields *trailers)
{
    FOR_EACH_SLOT (slot, exchange)
        if (slot->filter->send_end && !slot->filter->send_end(slot, trailers))
            return;
    if (exchange->backend->send_end)
        exchange->backend->send_end(exchange, trailers);
    exchange->has_sent_all = true;
}

void exchange_half_close(struct exchange *exchange, bool clean)
{
    if (exchange->backend->half_close)
        exchange->backend->half_close(exchange, clean);
}

enum io exchange_flush(struct exchange *exchange)
{
    return exchange->backend->flush ? exchange->backend->flush(exchange) : IO_OK;
}

/* Pulls from the first filter at or after `slot` that reads responses, or else from the backend. */
static enum response_event receive_from(struct exchange *exchange, struct filter_slot *slot,
                                        struct span *data)
{
    enum response_event event = RESPONSE_AGAIN;

    for (; slot < exchange->filters + exchange->filter_count; slot++)
        if (slot->filter->receive)
            return slot->filter->receive(slot, data);
    while (event == RESPONSE_AGAIN)
        event = request_has_failed(exchange->request) ? RESPONSE_FAILED
                                                      : exchange->backend->receive(exchange, data);
    return event;
}

enum response_event exchange_receive(struct exchange *exchange, struct span *data)
{
    if (request_has_failed(exchange->request))
        return RESPONSE_FAILED;
    enum response_event event = receive_from(exchange, exchange->filters, data);
    exchange->has_ended |= event == RESPONSE_END;
    return event;
}

enum response_event exchange_receive_next(struct filter_slot *slot, struct span *data)
{
    return receive_from(slot->exchange, slot + 1, data);
}

enum response_event exchange_receive_inner(struct exchange *exchange, struct exchange *inner,
                                           struct span *data)
{
    enum response_event event = exchange_receive(inner, data);

    if (event != RESPONSE_WAIT && event != RESPONSE_DATA) {
        exchange->response = inner->response;
        exchange->trailers = inner->trailers;
        exchange->is_truncated = inner->is_truncated;
    }
    return event;
}

bool exchange_is_uploading(struct exchange *exchange)
{
    enum io state = exchange_flush(exchange);

    if ((state == IO_OK && exchange->has_sent_all) || exchange->head->framing == FRAMING_NONE)
        return false;
    if (state != IO_FAILED && exchange->response.status < 300 &&
        exchange->response.framing != FRAMING_UNTIL_CLOSE && !request_has_failed(exchange->request))
        return true;
    exchange_fail(exchange, REASON_ORIGIN_CLOSED, "it answered before the upload ended");
    return false;
}

struct conn *exchange_take_conn(struct exchange *exchange)
{
    return exchange->backend->take_conn(exchange);
}

enum response_event exchange_fail(struct exchange *exchange, enum reason reason, const char *detail)
{
    request_fail(exchange->request, reason, 0, detail);
    return RESPONSE_FAILED;
}
