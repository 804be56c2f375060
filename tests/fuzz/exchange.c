/*
 * An exchange between fakes. The input's first line has a letter for each filter, which says that
 * it passes everything (p), declines (d), or fails at the head (h), the body (s), the body's end
 * (e) or the response (r). After those, ! makes the backend fail, and x has the client leave after
 * its upload. The rest is the body, in both directions.
 *
 * The calls must be exactly those that a simple model of the pipeline predicts.
 */
#include "tests/fuzz/fakes.h"
#include "tests/fuzz/fuzz.h"

struct model {
    size_t filter_count;
    struct buffer trace;
    char failed; /* the name of the first to fail; or 0 */
};

static size_t install_fakes(struct fixture *fixture, struct span line)
{
    static const char letters[] = {[CALL_NONE] = 'p',
                                   [CALL_SEND_HEAD] = 'h',
                                   [CALL_SEND] = 's',
                                   [CALL_SEND_END] = 'e',
                                   [CALL_RECEIVE] = 'r'};
    size_t count = span_find(span_first(line, PIPELINE_MAX_FILTERS), "!x");

    fakes_init(fixture, count);
    for (size_t i = 0; i < count; i++) {
        const char *found = memchr(letters, line.data[i], sizeof(letters));
        fakes.filters[i] = (struct fake_filter){
            .declines = !found, .fails_in = found ? (enum fake_call)(found - letters) : CALL_NONE};
    }
    fakes.backend_fails = span_contains(line, "!");
    return count;
}

/* A request passes the filters from first to last, and a response from last to first. */
static void predict(struct model *model, enum fake_call call, const char *word)
{
    if (!model->failed && call == CALL_RECEIVE)
        buffer_add_text(&model->trace, "z.receive ");
    for (size_t step = 0; step < model->filter_count && !model->failed; step++) {
        size_t i = call == CALL_RECEIVE ? model->filter_count - 1 - step : step;
        if (fakes.filters[i].declines)
            continue;
        buffer_format(&model->trace, "%c.%s ", (char)('a' + i), word);
        if (fakes.filters[i].fails_in == call)
            model->failed = (char)('a' + i);
    }
    if (!model->failed && call != CALL_RECEIVE)
        buffer_format(&model->trace, "z.%s ", word);
}

static void upload(struct model *model, struct exchange *exchange, struct span body)
{
    buffer_add_text(&model->trace, "z.accept ");
    for (size_t i = 0; i < model->filter_count; i++)
        buffer_format(&model->trace, "%c.open ", (char)('a' + i));
    predict(model, CALL_SEND_HEAD, "head");
    REQUIRE(exchange_open(exchange) == !model->failed);
    for (struct span rest = body; rest.length; rest = span_after(rest, fakes.piece_size)) {
        REQUIRE(exchange_has_room(exchange) == !model->failed);
        if (!model->failed)
            exchange_send(exchange, span_first(rest, fakes.piece_size));
        predict(model, CALL_SEND, "send");
    }
    if (!model->failed)
        exchange_send_end(exchange, &NO_FIELDS);
    predict(model, CALL_SEND_END, "end");
    REQUIRE(exchange->has_sent_all == !model->failed);
    REQUIRE(model->failed || span_same(buffer_span(&fakes.sent_body), body));
}

static void download(struct model *model, struct fixture *fixture, struct exchange *exchange)
{
    struct span body = fakes.body;
    enum response_event event = fakes_receive_all(fixture, exchange);

    predict(model, CALL_RECEIVE, "receive");
    for (struct span rest = body; rest.length; rest = span_after(rest, fakes.piece_size))
        predict(model, CALL_RECEIVE, "receive");
    REQUIRE(span_same(buffer_span(&fakes.received_body), model->failed ? span_of("") : body));
    if (fakes.backend_fails && !model->failed) {
        buffer_add_text(&model->trace, "z.receive ");
        model->failed = 'z';
    }
    predict(model, CALL_RECEIVE, "receive");
    REQUIRE(event == (model->failed ? RESPONSE_FAILED : RESPONSE_END));
}

bool fuzz_exchange(struct span input)
{
    struct head head = {.method = span_of("POST"), .framing = FRAMING_CHUNKED};
    struct fixture fixture;
    struct exchange exchange;
    struct span line;

    span_cut(&input, '\n', &line);
    fixture_init(&fixture, "allow: [a.test]");
    struct model model = {.filter_count = install_fakes(&fixture, line)};
    fakes.body = input;
    fakes.piece_size = fuzz_piece_size(input);

    struct request *request = fixture_request(&fixture, head.method, span_of("http://a.test/"));
    exchange_init(&exchange, request, &head);
    upload(&model, &exchange, input);
    if (!span_contains(line, "x"))
        download(&model, &fixture, &exchange);
    REQUIRE(model.failed == (request_has_failed(request) ? request->failure.detail[0] : 0));

    exchange_clear(&exchange);
    buffer_add_text(&model.trace, "z.free ");
    for (size_t i = 0; i < model.filter_count; i++)
        if (!fakes.filters[i].declines)
            buffer_format(&model.trace, "%c.free ", (char)('a' + i));
    REQUIRE(span_same(buffer_span(&fakes.trace), buffer_span(&model.trace)));
    buffer_free(&model.trace);
    request_free(request);
    fakes_free();
    fixture_free(&fixture);
    return !model.failed;
}
