#include "tests/fuzz/fakes.h"

#include <stdlib.h>

#include <zlib.h>

#include "tests/fuzz/fuzz.h"

struct fakes fakes;
static struct filter filters[PIPELINE_MAX_FILTERS];

static void trace(char who, const char *call)
{
    buffer_format(&fakes.trace, "%c.%s ", who, call);
}

/* The states are allocated, so that the sanitizer sees one that is leaked or freed twice. */
static void *backend_accept(struct exchange *exchange)
{
    (void)exchange;
    trace('z', "accept");
    return memory_new(1);
}

static bool backend_open(struct exchange *exchange)
{
    fakes.sent_head = exchange_filter_head(exchange);
    if (fakes.sent_head)
        trace('z', "head");
    return fakes.sent_head;
}

static void backend_send(struct exchange *exchange, struct span data)
{
    (void)exchange;
    trace('z', "send");
    buffer_add_span(&fakes.sent_body, data);
}

static void backend_send_end(struct exchange *exchange, const struct fields *trailers)
{
    (void)exchange, (void)trailers;
    trace('z', "end");
}

static enum response_event backend_receive(struct exchange *exchange, struct span *data)
{
    REQUIRE(!request_has_failed(exchange->request));
    fakes.has_waited = !fakes.has_waited;
    if (fakes.has_waited)
        return fakes.has_sent_head ? RESPONSE_WAIT : RESPONSE_AGAIN;
    trace('z', "receive");
    if (fakes.interim.status && !fakes.has_sent_interim) {
        fakes.has_sent_interim = true;
        exchange->response = fakes.interim;
        return RESPONSE_INTERIM;
    }
    if (!fakes.has_sent_head) {
        fakes.has_sent_head = true;
        exchange->response = fakes.response;
        return RESPONSE_HEAD;
    }
    *data = span_first(fakes.body, fakes.piece_size);
    fakes.body = span_after(fakes.body, data->length);
    if (data->length)
        return RESPONSE_DATA;
    exchange->trailers = fakes.trailers;
    return fakes.backend_fails ? exchange_fail(exchange, REASON_ORIGIN_CLOSED, "z") : RESPONSE_END;
}

static void backend_free(struct exchange *exchange)
{
    trace('z', "free");
    free(exchange->backend_state);
}

static char name_of(const struct filter_slot *slot)
{
    return (char)('a' + (slot->filter - filters));
}

static bool filter_open(struct filter_slot *slot)
{
    trace(name_of(slot), "open");
    if (!fakes.filters[slot->filter - filters].declines)
        slot->state = memory_new(1);
    return slot->state;
}

/* False if the script has the filter fail the request. The failure's detail is its name. */
static bool note_call(struct filter_slot *slot, enum fake_call call, const char *word)
{
    struct request *request = slot->exchange->request;

    trace(name_of(slot), word);
    if (fakes.filters[slot->filter - filters].fails_in != call)
        return true;
    request_fail(request, REASON_BAD_REQUEST, 0,
                 arena_format(&request->arena, "%c", name_of(slot)));
    return false;
}

/* Passes on a copy of the head, with a field that is named after the filter. */
static const struct head *filter_send_head(struct filter_slot *slot, const struct head *head)
{
    struct arena *arena = &slot->exchange->arena;
    struct head *copy = arena_new(arena, sizeof(*copy));

    *copy = *head;
    fields_add(&copy->fields, arena, "Filter", arena_format(arena, "%c", name_of(slot)));
    return note_call(slot, CALL_SEND_HEAD, "head") ? copy : NULL;
}

static bool filter_send(struct filter_slot *slot, struct span data)
{
    (void)data;
    return note_call(slot, CALL_SEND, "send");
}

static bool filter_send_end(struct filter_slot *slot, const struct fields *trailers)
{
    (void)trailers;
    return note_call(slot, CALL_SEND_END, "end");
}

static enum response_event filter_receive(struct filter_slot *slot, struct span *data)
{
    enum response_event event = exchange_receive_next(slot, data);

    REQUIRE(event != RESPONSE_AGAIN);
    if (event == RESPONSE_WAIT || event == RESPONSE_FAILED)
        return event;
    return note_call(slot, CALL_RECEIVE, "receive") ? event : RESPONSE_FAILED;
}

static void filter_free(struct filter_slot *slot)
{
    trace(name_of(slot), "free");
    free(slot->state);
}

void fakes_init(struct fixture *fixture, size_t filter_count)
{
    static const struct backend backend = {.accept = backend_accept,
                                           .open = backend_open,
                                           .send = backend_send,
                                           .send_end = backend_send_end,
                                           .receive = backend_receive,
                                           .free = backend_free};
    static const struct backend *const backends[] = {&backend};

    fakes = (struct fakes){.response = {.status = 200, .framing = FRAMING_CHUNKED},
                           .piece_size = SIZE_MAX};
    fixture->pipeline = (struct pipeline){.backends = backends};
    for (size_t i = 0; i < filter_count; i++) {
        filters[i] = (struct filter){.open = filter_open,
                                     .send_head = filter_send_head,
                                     .send = filter_send,
                                     .send_end = filter_send_end,
                                     .receive = filter_receive,
                                     .free = filter_free};
        fixture->pipeline.filters[i] = &filters[i];
    }
}

void fakes_free(void)
{
    buffer_free(&fakes.trace);
    buffer_free(&fakes.sent_body);
    buffer_free(&fakes.received_body);
}

enum response_event fakes_receive_all(struct fixture *fixture, struct exchange *exchange)
{
    for (;;) {
        struct span data = {0};
        enum response_event event = exchange_receive(exchange, &data);
        REQUIRE((event == RESPONSE_FAILED) == request_has_failed(exchange->request));
        REQUIRE((event == RESPONSE_END) == exchange->has_ended && event != RESPONSE_AGAIN);
        if (event == RESPONSE_END || event == RESPONSE_FAILED)
            return event;
        if (event == RESPONSE_INTERIM)
            fakes.received_interim = exchange->response;
        if (event == RESPONSE_HEAD)
            fakes.received_head = exchange->response;
        if (event == RESPONSE_DATA)
            buffer_add_span(&fakes.received_body, data);
        if (exchange->request->task->is_ready) /* a filter has yielded */
            fixture_turn(fixture);
    }
}

void fakes_compress(struct span format, struct span data, struct buffer *out)
{
    int window = span_is(format, "gzip")   ? 16 + MAX_WBITS
                 : span_is(format, "zlib") ? MAX_WBITS
                                           : -MAX_WBITS;
    z_stream stream = {.next_in = (Bytef *)data.data, .avail_in = (uInt)data.length};

    REQUIRE(deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, window, 1, Z_DEFAULT_STRATEGY) == Z_OK);
    stream.avail_out = (uInt)deflateBound(&stream, data.length);
    stream.next_out = (Bytef *)buffer_reserve(out, stream.avail_out);
    REQUIRE(deflate(&stream, Z_FINISH) == Z_STREAM_END);
    buffer_commit(out, stream.total_out);
    deflateEnd(&stream);
}
