/* The binary parsers: ClientHello, DNS and packets. */
#include <stdlib.h>
#include <string.h>

#include "proxy/dns/message.h"
#include "proxy/listen/nflog.h"
#include "proxy/tls/hello.h"
#include "tests/unit/unit.h"

#define SERVER_NAME "\0\0\0\x0b\0\x09\0\0\6A.test"
#define ECH "\xfe\x0d\0\1x"
#define QUERY "\x12\x34\1\0\0\1\0\0\0\0\0\0\1A\4test\0\0\1\0\1"
#define PACKET "\x46\0\0\0\0\0\x40\0\x40\6\0\0\x7f\0\0\1\x0a\1\2\3opts\0\1\0\x16"

static void make_hello(struct span extensions, size_t record_size, struct buffer *wire)
{
    struct buffer message = {0};

    buffer_add_number(&message, 1, 1);
    buffer_add_number(&message, 2 + 32 + 7 + 2 + extensions.length, 3);
    buffer_add_span(&message, BYTES("\3\3-------thirty-two-bytes---------\0\0\2\x13\1\1\0"));
    buffer_add_number(&message, extensions.length, 2);
    buffer_add_span(&message, extensions);
    for (struct span rest = buffer_span(&message); rest.length;
         rest = span_after(rest, record_size)) {
        buffer_add_text(wire, "\x16\3\1");
        buffer_add_number(wire, span_first(rest, record_size).length, 2);
        buffer_add_span(wire, span_first(rest, record_size));
    }
    buffer_free(&message);
}

TEST(a_hello_is_the_same_in_any_records_and_never_complete_early)
{
    for (size_t record_size = 1; record_size < 80; record_size++) {
        struct buffer wire = {0};
        struct hello hello;
        make_hello(BYTES(ECH SERVER_NAME), record_size, &wire);
        for (size_t length = 0; length < buffer_length(&wire); length++)
            assert_int_equal(hello_parse(span_first(buffer_span(&wire), length), &hello),
                             HELLO_PARTIAL);
        assert_int_equal(hello_parse(buffer_span(&wire), &hello), HELLO_COMPLETE);
        assert_string_equal(hello.name.name, "a.test");
        assert_true(hello.has_ech);
        buffer_free(&wire);
    }
}

TEST(a_hello_that_could_be_read_two_ways_is_invalid)
{
    const struct span extensions[] = {
        BYTES(SERVER_NAME SERVER_NAME),
        BYTES(ECH ECH),
        BYTES("\0\0\0\x0a\0\x08\0\0\1a\0\0\1b"), /* two names */
        BYTES("\0\0\0\x08\0\6\0\0\3a\0b"),
        BYTES("\0\0\0\7\0\5\0\0\2\xc3\xbc"),
        BYTES("\0\0\0\5\0\3\0\0\0"),
        BYTES(SERVER_NAME "\0"),
    };
    struct hello hello;

    for (size_t i = 0; i < COUNT(extensions); i++) {
        struct buffer wire = {0};
        make_hello(extensions[i], 999, &wire);
        assert_int_equal(hello_parse(buffer_span(&wire), &hello), HELLO_INVALID);
        buffer_free(&wire);
    }
    assert_int_equal(hello_parse(BYTES("\x16\3\1\0\0"), &hello), HELLO_INVALID);
    assert_int_equal(hello_parse(BYTES("\x16\3\1\0\1\1\x17"), &hello), HELLO_INVALID);
    assert_int_equal(hello_parse(BYTES("\x16\3\1\0\4\1\1\0\0"), &hello), HELLO_INVALID);
    assert_int_equal(hello_parse(BYTES("\x16\3\1\0\5\1\0\0\0\1"), &hello), HELLO_INVALID);
}

TEST(a_dns_answer_echoes_the_question)
{
    struct dns_query query;
    struct buffer out = {0};

    assert_int_equal(dns_parse(BYTES(QUERY), &query), DNS_OK);
    assert_string_equal(query.host.name, "a.test");
    dns_write_answer(&out, &query, DNS_OK,
                     &(struct address){.family = AF_INET, .bytes = {198, 18, 0, 2}});
    assert_true(
        span_same(buffer_span(&out), BYTES("\x12\x34\x81\x80\0\1\0\1\0\0\0\0\1A\4test\0\0\1\0\1"
                                           "\xc0\x0c\0\1\0\1\0\0\0\x3c\0\4\xc6\x12\0\2")));
    assert_int_equal(dns_parse(buffer_span(&out), &query), DNS_IGNORE);
    assert_int_equal(dns_parse(BYTES("\0\0\0\0\0\1\0\0\0\0\0\0\xc0\x0c\0\1\0\1"), &query),
                     DNS_MALFORMED);
    buffer_free(&out);
}

TEST(a_packet_gives_its_destination)
{
    char text[ENDPOINT_TEXT];
    struct packet packet;

    assert_true(packet_parse(BYTES(PACKET), &packet));
    assert_int_equal(packet.protocol, IPPROTO_TCP);
    assert_string_equal(endpoint_format(&packet.destination, text), "10.1.2.3:22");
    assert_false(packet_parse(span_first(BYTES(PACKET), 19), &packet));
}

/* Each input is a block of exactly its size, so that the sanitizer sees a read past its end. */
TEST(damaged_input_never_gives_a_name_that_is_not_normal)
{
    struct buffer wire = {0};

    make_hello(BYTES(SERVER_NAME ECH), 30, &wire);
    const struct span seeds[] = {buffer_span(&wire), BYTES(QUERY), BYTES(PACKET)};
    for (int round = 0; round < 60000; round++) {
        struct span seed = seeds[round % 3];
        size_t length = chance(4) ? seed.length : 1 + chance((uint32_t)seed.length);
        char *bytes = memcpy(memory_new(length), seed.data, length);
        struct span input = {.data = bytes, .length = length};
        struct hello hello;
        struct dns_query query;
        struct host again;
        bytes[chance((uint32_t)length)] = (char)chance(256);
        if (hello_parse(input, &hello) == HELLO_COMPLETE && hello.name.name[0])
            assert_true(!host_parse(span_of(hello.name.name), &again) &&
                        host_equal(&again, &hello.name));
        if (dns_parse(input, &query) == DNS_OK)
            assert_true(!host_parse(span_of(query.host.name), &again) &&
                        host_equal(&again, &query.host));
        packet_parse(input, &(struct packet){0});
        free(bytes);
    }
    buffer_free(&wire);
}

int test_wire(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hello_is_the_same_in_any_records_and_never_complete_early),
        cmocka_unit_test(a_hello_that_could_be_read_two_ways_is_invalid),
        cmocka_unit_test(a_dns_answer_echoes_the_question),
        cmocka_unit_test(a_packet_gives_its_destination),
        cmocka_unit_test(damaged_input_never_gives_a_name_that_is_not_normal),
    };

    return cmocka_run_group_tests_name("wire", tests, NULL, NULL);
}
