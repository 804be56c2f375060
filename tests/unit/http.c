#include "proxy/http1/body.h"
#include "proxy/http1/write.h"
#include "tests/unit/unit.h"

static const char REQUEST[] =
    "\r\nPOST /a?b HTTP/1.1\r\nHost: a.test\r\nX:  1 \r\nConnection: y\r\n"
    "Y: 2\r\nTransfer-Encoding: chunked\r\n\r\n"
    "3;e=\"f\"\r\nabc\r\nA\r\n0123456789\r\n0\r\nSum: 1\r\nY: 3\r\n\r\n";

/* Gives the parser up to `most` more bytes. False if there are none. */
static bool feed(struct span *input, struct buffer *in, uint32_t most)
{
    struct span piece = span_first(*input, 1 + chance(most));

    buffer_add_span(in, piece);
    *input = span_after(*input, piece.length);
    return piece.length > 0;
}

/* Parses a request in pieces, and writes it again with its body in one. True if it was whole. */
static bool rewrite(struct span input, uint32_t most, struct buffer *out)
{
    struct arena arena = {0};
    struct buffer in = {0}, content = {0};
    struct scanner scanner = {0};
    struct url url = {.scheme = SCHEME_HTTP, .host = {.name = "a.test"}, .port = 80};
    enum parse_result result = PARSE_PARTIAL;
    enum body_step step = BODY_ERROR;
    struct head head;
    struct body body;
    struct span data;

    while (result == PARSE_PARTIAL && feed(&input, &in, most))
        result = parse_request(&scanner, &in, &arena, &head);
    if (result == PARSE_COMPLETE && !url_parse_path(head.target, &url)) {
        body_init(&body, &head, &arena);
        while ((step = body_next(&body, &in, &data)) == BODY_DATA ||
               (step == BODY_NEED_MORE && feed(&input, &in, most)))
            if (step == BODY_DATA)
                buffer_add_span(&content, data);
    }
    if (step == BODY_END) {
        write_request_head(out, &head, &url, NULL);
        if (buffer_length(&content))
            write_body(out, head.framing, buffer_span(&content));
        write_body_end(out, head.framing, &body.trailers);
    }
    buffer_free(&in);
    buffer_free(&content);
    arena_free(&arena);
    return step == BODY_END;
}

TEST(any_split_gives_the_same_request)
{
    for (uint32_t most = 1; most < 200; most++) {
        struct buffer out = {0};
        assert_true(rewrite(span_of(REQUEST), most, &out));
        assert_span(buffer_span(&out),
                    "POST /a?b HTTP/1.1\r\nHost: a.test\r\nX: 1\r\nTransfer-Encoding: chunked\r\n"
                    "Via: 1.1 postern\r\n\r\nd\r\nabc0123456789\r\n0\r\nSum: 1\r\n\r\n");
        buffer_free(&out);
    }
}

TEST(no_part_of_a_request_is_taken_for_the_whole)
{
    struct buffer out = {0};

    for (size_t length = 0; length < sizeof(REQUEST) - 1; length++)
        assert_false(rewrite((struct span){.data = REQUEST, .length = length}, 9, &out));
}

TEST(a_damaged_request_is_refused_or_written_so_that_it_parses_again)
{
    static const char damage[] = "\r\n \t:;0aF\"\\\0\xff";
    size_t accepted = 0;

    for (int round = 0; round < 20000; round++) {
        struct buffer input = {0}, whole = {0}, dripped = {0}, again = {0};
        buffer_add(&input, REQUEST, sizeof(REQUEST) - 1);
        for (uint32_t count = 1 + chance(3); count; count--)
            input.data[chance(sizeof(REQUEST) - 1)] = damage[chance(sizeof(damage) - 1)];
        bool parsed = rewrite(buffer_span(&input), 9999, &whole);
        assert_int_equal(rewrite(buffer_span(&input), 3, &dripped), parsed);
        assert_true(span_same(buffer_span(&whole), buffer_span(&dripped)));
        assert_true(!parsed || rewrite(buffer_span(&whole), 9999, &again));
        accepted += parsed;
        buffer_free(&input);
        buffer_free(&whole);
        buffer_free(&dripped);
        buffer_free(&again);
    }
    assert_true(accepted > 500);
}

TEST(other_protocols_are_recognised_early)
{
    assert_int_equal(parse_looks_like_request(span_of("GE")), PARSE_PARTIAL);
    assert_int_equal(parse_looks_like_request(span_of("GET / HTTP/1.")), PARSE_PARTIAL);
    assert_int_equal(parse_looks_like_request(span_of("\r\nGET / HTTP/1.0\r\n")), PARSE_COMPLETE);
    assert_int_equal(parse_looks_like_request(BYTES("\0")), PARSE_ERROR);
    assert_int_equal(parse_looks_like_request(span_of("EHLO a.test\r\n")), PARSE_ERROR);
    assert_int_equal(parse_looks_like_request(span_of("*1\r\n")), PARSE_ERROR);
}

int test_http(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_split_gives_the_same_request),
        cmocka_unit_test(no_part_of_a_request_is_taken_for_the_whole),
        cmocka_unit_test(a_damaged_request_is_refused_or_written_so_that_it_parses_again),
        cmocka_unit_test(other_protocols_are_recognised_early),
    };

    return cmocka_run_group_tests_name("http", tests, NULL, NULL);
}
