/*
 * An HTTP/1 message with its body. Any split gives the same outcome, and what we would send on is
 * exactly one message, with the same start and the same content, which needs no repair.
 */
#include "proxy/http1/body.h"
#include "proxy/http1/write.h"
#include "tests/fuzz/fuzz.h"

/* The most that passing a head on adds to it. */
enum {
    ADDED_FIELDS = 5,
    ADDED_BYTES = 2048
};

struct pass {
    const char *method; /* that a response answers; NULL for a request */
    struct span input;
    size_t piece_size;

    struct arena arena;
    struct buffer in, content, written;
    struct head head;
    struct url url;
    struct http_error error;
    bool is_whole, was_repaired;
};

static bool feed(struct pass *pass)
{
    struct span piece = span_first(pass->input, pass->piece_size);

    buffer_add_span(&pass->in, piece);
    pass->input = span_after(pass->input, piece.length);
    return piece.length;
}

static bool read_head(struct pass *pass)
{
    struct scanner scanner = {0};
    enum parse_result result = PARSE_PARTIAL;

    while (result == PARSE_PARTIAL && feed(pass))
        result = pass->method ? parse_response(&scanner, &pass->in, &pass->arena,
                                               span_of(pass->method), &pass->head)
                              : parse_request(&scanner, &pass->in, &pass->arena, &pass->head);
    pass->error = scanner.error;
    pass->was_repaired = scanner.has_repaired;
    REQUIRE((result == PARSE_ERROR) == (pass->error.status && pass->error.text));
    if (result != PARSE_COMPLETE || pass->method)
        return result == PARSE_COMPLETE;
    pass->url = (struct url){.scheme = SCHEME_HTTP, .host = {.name = "a.test"}, .port = 80};
    if ((span_starts(pass->head.target, "/") ? url_parse_path : url_parse)(pass->head.target,
                                                                           &pass->url))
        return false;
    pass->url.path = pass->url.path.length ? pass->url.path : span_of("/");
    return true;
}

static void pass_on(struct pass *pass)
{
    const struct head *head = &pass->head;
    enum body_step step;
    struct body body;
    struct span data;

    if (!read_head(pass))
        return;
    body_init(&body, head, &pass->arena);
    while ((step = body_next(&body, &pass->in, &data)) == BODY_DATA ||
           (step == BODY_NEED_MORE && feed(pass)))
        if (step == BODY_DATA)
            buffer_add_span(&pass->content, data);
    pass->error = body.scanner.error;
    REQUIRE(!pass->was_repaired || head->closes);
    pass->was_repaired |= body.scanner.has_repaired;
    REQUIRE(pass->method || !pass->was_repaired);
    if (!(pass->is_whole = step == BODY_END || head->framing == FRAMING_UNTIL_CLOSE))
        return;
    REQUIRE(head->framing != FRAMING_LENGTH || buffer_length(&pass->content) == head->length);

    enum framing framing = head->framing == FRAMING_UNTIL_CLOSE ? FRAMING_CHUNKED : head->framing;
    if (pass->method)
        write_response_head(&pass->written, head, framing, false);
    else
        write_request_head(&pass->written, head, &pass->url, NULL);
    if (buffer_length(&pass->content))
        write_body(&pass->written, framing, buffer_span(&pass->content));
    write_body_end(&pass->written, framing, &body.trailers);
}

static size_t unread(const struct pass *pass)
{
    return pass->input.length + buffer_length(&pass->in);
}

static void pass_free(struct pass *pass)
{
    buffer_free(&pass->in);
    buffer_free(&pass->content);
    buffer_free(&pass->written);
    arena_free(&pass->arena);
}

static void check_written(const struct pass *first)
{
    struct pass second = {
        .method = first->method, .input = buffer_span(&first->written), .piece_size = SIZE_MAX};

    pass_on(&second);
    REQUIRE(second.is_whole && !unread(&second) && !second.was_repaired);
    REQUIRE(!first->method || !second.head.closes);
    REQUIRE(second.head.status == first->head.status);
    REQUIRE(span_same(second.head.method, first->head.method));
    REQUIRE(span_same(second.url.path, first->url.path));
    REQUIRE(span_same(second.url.query, first->url.query));
    REQUIRE(span_same(buffer_span(&second.content), buffer_span(&first->content)));
    pass_free(&second);
}

static bool check(const char *method, struct span input)
{
    struct pass whole = {.method = method, .input = input, .piece_size = SIZE_MAX},
                split = {.method = method, .input = input, .piece_size = fuzz_piece_size(input)};

    pass_on(&whole);
    pass_on(&split);
    REQUIRE(whole.is_whole == split.is_whole && whole.error.text == split.error.text);
    REQUIRE(span_same(buffer_span(&whole.content), buffer_span(&split.content)));
    REQUIRE(span_same(buffer_span(&whole.written), buffer_span(&split.written)));
    REQUIRE(!whole.is_whole || unread(&whole) == unread(&split));
    if (whole.is_whole && whole.head.fields.count + ADDED_FIELDS <= HTTP_MAX_FIELDS &&
        input.length + ADDED_BYTES <= HTTP_MAX_HEAD)
        check_written(&whole);
    pass_free(&whole);
    pass_free(&split);
    return whole.is_whole;
}

bool fuzz_request(struct span input)
{
    enum parse_result look = parse_looks_like_request(input);
    bool accepted = check(NULL, input);

    REQUIRE(!accepted || look == PARSE_COMPLETE);
    REQUIRE(!accepted ||
            parse_looks_like_request(span_first(input, fuzz_piece_size(input))) != PARSE_ERROR);
    return accepted;
}

bool fuzz_response(struct span input)
{
    check("HEAD", input);
    return check("GET", input);
}
