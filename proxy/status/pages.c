#include "proxy/status/pages.h"

#include "base/date.h"

/* The page of a long policy takes milliseconds, on a worker that others may share. */
enum {
    PAGES_PER_SECOND = 20
};

static void write_denials(struct page_writer *writer, struct sandbox *sandbox)
{
    struct arena arena = {0};
    struct denial *denials;
    size_t count =
        denials_copy(sandbox_denials(sandbox), sandbox->identity->sandbox, &arena, &denials);

    page_writer_begin_list(writer, "denials");
    for (size_t i = 0; i < count; i++) {
        const struct denial *denial = &denials[i];
        page_writer_begin_item(writer);
        page_writer_add_text(writer, "what", denial->explanation.subject);
        page_writer_add_text(writer, "why", denial->explanation.why);
        page_writer_add_text(writer, "fix",
                             denial->explanation.fix[0] ? denial->explanation.fix : NULL);
        page_writer_add_text(writer, "last", date_format(denial->when, (char[DATE_TEXT]){0}));
        page_writer_add_number(writer, "count", denial->count);
    }
    arena_free(&arena);
}

/* Returns the status. */
static int write_page(struct page_writer *writer, struct span path, struct sandbox *sandbox)
{
    if (span_is(path, "/policy") || span_is(path, "/policy.json")) {
        status_pages_write_policy(writer, sandbox);
    } else if (span_is(path, "/denials") || span_is(path, "/denials.json")) {
        write_denials(writer, sandbox);
    } else {
        page_writer_add_text(writer, "/policy",
                             "what this sandbox may reach, and what is left of its limits");
        page_writer_add_text(writer, "/denials",
                             "what it was refused lately, why, and how that can be allowed");
        return span_is(path, "/") ? 200 : 404;
    }
    return 200;
}

static bool has_room(struct exchange *exchange)
{
    (void)exchange;
    return true;
}

static void send_end(struct exchange *exchange, const struct fields *trailers)
{
    (void)exchange, (void)trailers;
}

static void half_close(struct exchange *exchange, bool clean)
{
    (void)exchange, (void)clean;
}

static enum io flush(struct exchange *exchange)
{
    (void)exchange;
    return IO_OK;
}

static enum response_event receive(struct exchange *exchange, struct span *data)
{
    if (exchange->state == AWAITING_HEAD)
        return RESPONSE_HEAD;
    *data = exchange->page;
    exchange->page = (struct span){0};
    return data->length ? RESPONSE_DATA : RESPONSE_END;
}

static void make_response(struct exchange *exchange)
{
    struct request *request = exchange->request;
    struct page_writer writer = {.is_json = span_ends(request->url.path, ".json") ||
                                            head_accepts_json(exchange->head)};
    int status = write_page(&writer, request->url.path, request->sandbox);
    bool has_body = span_is(request->method, "GET");

    page_writer_finish(&writer);
    exchange->response = (struct head){.status = status,
                                       .phrase = span_of(status == 200 ? "OK" : "Not Found"),
                                       .framing = has_body ? FRAMING_LENGTH : FRAMING_NONE,
                                       .has_length = true,
                                       .length = buffer_length(&writer.out)};
    fields_add(&exchange->response.fields, &exchange->arena, "Content-Type",
               writer.is_json ? "application/json" : "text/plain");
    fields_add(&exchange->response.fields, &exchange->arena, "Cache-Control", "no-store");
    exchange->page =
        span_of(has_body ? arena_span(&exchange->arena, buffer_span(&writer.out)) : "");
    buffer_free(&writer.out);
}

/*
 * Of the policy's limits only that on connections applies: a sandbox that has spent one must be
 * able to see so.
 */
bool status_pages_answer(struct exchange *exchange)
{
    static const struct backend_ops backend = {.send_head = NULL,
                                               .has_room = has_room,
                                               .send = NULL,
                                               .send_end = send_end,
                                               .half_close = half_close,
                                               .flush = flush,
                                               .receive = receive};
    struct request *request = exchange->request;

    if (!engine_is_own_page(request->sandbox->policy, &request->url))
        return false;
    exchange->backend = &backend;
    request->event = EVENT_PAGE;
    if (request->client->is_over_limit)
        request_fail_limit(request, LIMIT_CONNECTIONS);
    if (!usage_take_request(&request->sandbox->pages, PAGES_PER_SECOND, request->task->loop->now))
        request_fail(request, REASON_LIMIT, 0, OWN_HOST " gives 20 pages a second");
    if (exchange->head->framing != FRAMING_NONE ||
        !(span_is(request->method, "GET") || span_is(request->method, "HEAD")))
        request_fail(request, REASON_BAD_REQUEST, 0, OWN_HOST " can only be read, with GET");
    if (request->stage == STAGE_FAILED)
        return true;
    sandbox_log_coalesced(request->sandbox,
                          &(struct record){.event = EVENT_PAGE,
                                           .verdict = VERDICT_ALLOW,
                                           .source = &request->client->source,
                                           .host = OWN_HOST,
                                           .port = request->url.port,
                                           .protocol = "http",
                                           .method = request->method,
                                           .path = span_first(request->url.path, 64)});
    make_response(exchange);
    return true;
}
