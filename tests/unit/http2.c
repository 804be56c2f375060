/* HTTP/2 header blocks, as they become heads and are sent on. */
#include "proxy/http2/headers.h"
#include "tests/unit/unit.h"

#define REQUEST ":method POST\n:scheme https\n:authority a.test\n:path /a\n"

static struct arena arena;
static struct h2_header_block block;
static struct h2_nv_list list;

static int finish(void **state)
{
    (void)state;
    arena_free(&arena);
    arena_free(&list.arena);
    list = (struct h2_nv_list){0};
    return 0;
}

/* Begins a block with lines of "NAME VALUE". A name after ! is never to be indexed. */
static void read_block(const char *lines)
{
    block = (struct h2_header_block){0};
    for (struct span rest = span_of(lines), line, name; span_cut(&rest, '\n', &line);) {
        uint8_t flags = span_take(&line, "!") ? NGHTTP2_NV_FLAG_NO_INDEX : 0;
        span_cut(&line, ' ', &name);
        assert_int_equal(h2_header_block_add(&block, &arena, name, line, flags), 0);
    }
}

static int read_request(const char *lines, bool ends_stream)
{
    read_block(lines);
    return h2_header_block_end_request(&block, &arena, ends_stream).status;
}

static void assert_sent_on_as(const char *lines)
{
    struct buffer text = {0};

    h2_nv_list_add_fields(&list, &block.head.fields, FIELD_HOST);
    h2_nv_list_end_head(&list, &block.head);
    for (const nghttp2_nv *pair = list.items; pair < list.items + list.count; pair++)
        buffer_format(&text, "%s%.*s %.*s\n", pair->flags & NGHTTP2_NV_FLAG_NO_INDEX ? "!" : "",
                      (int)pair->namelen, pair->name, (int)pair->valuelen, pair->value);
    assert_span(buffer_span(&text), lines);
    buffer_free(&text);
}

TEST(the_authority_becomes_the_one_host)
{
    struct span host;

    assert_int_equal(read_request(REQUEST, true), 0);
    assert_int_equal(fields_find(&block.head.fields, FIELD_HOST, &host), 1);
    assert_span(host, "a.test");
    assert_span(block.head.target, "/a");
    assert_int_equal(read_request(REQUEST "host A.TEST\n", true), 0);
    assert_int_equal(read_request(REQUEST "host b.test\n", true), 400);
}

TEST(what_http1_could_misread_is_refused)
{
    static const char *const blocks[] = {
        REQUEST "x a\rb\n",
        REQUEST "x:y a\n",
        REQUEST ":protocol websocket\n",
        REQUEST "content-length 1\ncontent-length 2\n",
        ":method G T\n:scheme https\n:authority a.test\n:path /\n",
        ":method GET\n:scheme http\n:authority a.test\n:path /\n",
        ":method GET\n:scheme https\n:authority a.test\n",
        ":method GET\n:scheme https\n:path /\n",
    };

    for (size_t i = 0; i < COUNT(blocks); i++)
        if (read_request(blocks[i], false) != 400)
            fail_msg("this is not refused with 400:\n%s", blocks[i]);
}

TEST(a_body_without_a_length_is_chunked)
{
    read_request(REQUEST, true);
    assert_int_equal(block.head.framing, FRAMING_NONE);
    read_request(REQUEST, false);
    assert_int_equal(block.head.framing, FRAMING_CHUNKED);
    read_request(REQUEST "content-length 5\n", false);
    assert_int_equal(block.head.framing, FRAMING_LENGTH);

    for (int ends_stream = 0; ends_stream < 2; ends_stream++) {
        read_block(":status 200\n");
        assert_int_equal(h2_header_block_end_response(&block, span_of("GET"), ends_stream).status,
                         0);
        assert_int_equal(block.head.framing, ends_stream ? FRAMING_NONE : FRAMING_CHUNKED);
        assert_false(block.head.closes);
    }
}

TEST(cookies_are_joined_and_stay_unindexed_if_one_was)
{
    assert_int_equal(read_request(REQUEST "cookie a=1\nx y\n!cookie b=2\n", true), 0);
    assert_sent_on_as("!cookie a=1; b=2\nx y\nvia 2 postern\n");
}

TEST(hop_by_hop_fields_are_not_sent_on_and_the_length_is_written_anew)
{
    assert_int_equal(read_request(REQUEST
                                  "content-length 007\nproxy-authorization x\nte trailers\nx  y \n",
                                  false),
                     0);
    assert_sent_on_as("x y\ncontent-length 7\nvia 2 postern\n");
}

TEST(too_many_fields_are_refused)
{
    read_block(REQUEST);
    for (size_t i = 0; i <= HTTP_MAX_FIELDS; i++) {
        assert_int_equal(block.error.status, 0);
        assert_int_equal(h2_header_block_add(&block, &arena, span_of("x"), span_of("y"), 0), 0);
    }
    assert_int_equal(block.head.fields.count, HTTP_MAX_FIELDS);
    assert_int_equal(h2_header_block_end_request(&block, &arena, true).status, 431);
}

TEST(a_block_over_the_limit_is_not_stored_and_far_over_it_ends_the_connection)
{
    struct span value = span_of(arena_format(&arena, "%0*d", HTTP_MAX_HEAD / 2, 0));

    read_block(REQUEST);
    for (size_t i = 1; i <= 8; i++) {
        assert_int_equal(h2_header_block_add(&block, &arena, span_of("x"), value, 0),
                         i < 8 ? 0 : NGHTTP2_ERR_CALLBACK_FAILURE);
        assert_int_equal(block.error.status, i < 2 ? 0 : 431);
    }
    assert_int_equal(block.head.fields.count, 1);
}

int test_http2(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(the_authority_becomes_the_one_host, finish),
        cmocka_unit_test_teardown(what_http1_could_misread_is_refused, finish),
        cmocka_unit_test_teardown(a_body_without_a_length_is_chunked, finish),
        cmocka_unit_test_teardown(cookies_are_joined_and_stay_unindexed_if_one_was, finish),
        cmocka_unit_test_teardown(hop_by_hop_fields_are_not_sent_on_and_the_length_is_written_anew,
                                  finish),
        cmocka_unit_test_teardown(too_many_fields_are_refused, finish),
        cmocka_unit_test_teardown(
            a_block_over_the_limit_is_not_stored_and_far_over_it_ends_the_connection, finish),
    };

    return cmocka_run_group_tests_name("http2", tests, NULL, NULL);
}
