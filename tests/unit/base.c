#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/address.h"
#include "base/cursor.h"
#include "base/date.h"
#include "base/ipc.h"
#include "base/json_writer.h"
#include "base/slab.h"
#include "base/table.h"
#include "base/time_range.h"
#include "tests/unit/unit.h"

TEST(numbers_are_digits_only_and_never_overflow)
{
    static const char *const bad[] = {"", "+1", "-1", " 1", "1 ", "0x1", "18446744073709551616"};
    uint64_t number;

    assert_true(span_to_number(span_of("18446744073709551615"), UINT64_MAX, &number));
    assert_int_equal(number, UINT64_MAX);
    assert_false(span_to_number(span_of("256"), 255, &number));
    for (size_t i = 0; i < COUNT(bad); i++)
        assert_false(span_to_number(span_of(bad[i]), UINT64_MAX, &number));
}

TEST(a_cursor_stays_failed)
{
    struct cursor cursor = {.rest = BYTES("\0\2ab\5c")};

    assert_span(cursor_vector(&cursor, 2).rest, "ab");
    assert_true(cursor_vector(&cursor, 1).failed);
    assert_int_equal(cursor_number(&cursor, 1), 0);
    assert_false(cursor_finished(&cursor));
}

TEST(a_buffer_is_a_queue)
{
    struct buffer buffer = {0};
    uint8_t next_in = 0, next_out = 0;

    for (int round = 0; round < 2000; round++) {
        for (uint32_t count = chance(900); count; count--)
            buffer_add_byte(&buffer, (char)next_in++);
        struct span taken = span_first(buffer_span(&buffer), chance(900));
        for (size_t i = 0; i < taken.length; i++)
            assert_int_equal((uint8_t)taken.data[i], next_out++);
        buffer_consume(&buffer, taken.length);
    }
    buffer_free(&buffer);
}

TEST(slab_memory_is_zeroed_and_keeps_its_bytes_when_resized)
{
    struct {
        char *data;
        size_t size;
    } things[64] = {0};

    for (int round = 0; round < 5000; round++) {
        size_t i = chance(COUNT(things)), size = chance(3000), kept = 0;
        if (chance(2)) {
            things[i].data = slab_resize(things[i].data, size);
            kept = size < things[i].size ? size : things[i].size;
        } else {
            slab_free(things[i].data);
            things[i].data = slab_new(size);
        }
        assert_int_equal((uintptr_t)things[i].data % _Alignof(max_align_t), 0);
        for (size_t at = 0; at < size; at++)
            assert_int_equal(things[i].data[at], at < kept ? i + 1 : 0);
        memset(things[i].data, (int)i + 1, size);
        things[i].size = size;
    }
    for (size_t i = 0; i < COUNT(things); i++)
        slab_free(things[i].data);
}

TEST(a_table_keeps_what_it_is_given)
{
    static int values[5000];
    struct table table = {0};
    char key[16];

    for (int i = 0; i < 5000; i++) {
        snprintf(key, sizeof(key), "%d", i);
        table_put(&table, span_of(key), &values[i]);
        if (i % 3 == 0)
            table_remove(&table, span_of(key));
    }
    for (int i = 0; i < 5000; i++) {
        snprintf(key, sizeof(key), "%d", i);
        assert_ptr_equal(table_get(&table, span_of(key)), i % 3 ? &values[i] : NULL);
    }
    table_free(&table, NULL);
}

TEST(a_table_finds_its_keys_whichever_others_have_gone)
{
    bool is_there[64] = {false};
    struct table table = {0};

    for (int round = 0; round < 5000; round++) {
        char key = (char)chance(COUNT(is_there));
        bool *place = &is_there[(size_t)key];
        if ((*place = !*place))
            table_put(&table, (struct span){.data = &key, .length = 1}, place);
        else
            table_remove(&table, (struct span){.data = &key, .length = 1});
        for (size_t i = 0; i < COUNT(is_there); i++)
            assert_ptr_equal(
                table_get(&table, (struct span){.data = &(char){(char)i}, .length = 1}),
                is_there[i] ? &is_there[i] : NULL);
    }
    table_free(&table, NULL);
}

TEST(json_is_ascii_whatever_the_bytes)
{
    struct buffer out = {0};

    json_add_string(&out,
                    BYTES("a\"\\\n\0\x7f\xc3\xbc\xf0\x9f\x98\x80\xff\xc0\xaf\xed\xa0\x80\xe2"));
    assert_span(buffer_span(&out), "\"a\\\"\\\\\\u000a\\u0000\\u007f\\u00fc\\ud83d\\ude00"
                                   "\\ufffd\\ufffd\\ufffd\\ufffd\\ufffd\\ufffd\\ufffd\"");
    buffer_free(&out);
}

static bool holds(const char *range_text, const char *address_text)
{
    struct range range;
    struct address address;

    assert_null(range_parse(span_of(range_text), &range));
    assert_true(address_parse(span_of(address_text), &address));
    return range_contains(&range, &address);
}

TEST(ranges_end_where_they_should)
{
    struct range range;

    assert_true(holds("172.16.0.0/12", "172.31.255.255"));
    assert_false(holds("172.16.0.0/12", "172.32.0.0"));
    assert_false(holds("10.0.0.7", "10.0.0.6"));
    assert_true(holds("fc00::/7", "fdff::1"));
    assert_false(holds("0.0.0.0/0", "::1"));
    assert_false(holds("::ffff:0:0/96", "10.0.0.1"));
    assert_non_null(range_parse(span_of("10.0.0.0/33"), &range));
    assert_non_null(range_parse(span_of("10.0.0.0/"), &range));
}

/* It is noon on Tuesday, two days after the clocks have gone from UTC+1 to UTC+2. */
TEST(times_are_read_as_people_type_them)
{
    static const char *const good[][3] = {
        {"now", "03-31T10:00", "03-31T10:00"},
        {"2h", "03-31T08:00", "03-31T08:00"},
        {"90 minutes ago", "03-31T08:30", "03-31T08:30"},
        {"1 week", "03-24T10:00", "03-24T10:00"},
        {"today", "03-30T22:00", "03-31T22:00"},
        {"Tuesday", "03-30T22:00", "03-31T22:00"},
        {"last tuesday", "03-23T23:00", "03-24T23:00"},
        {"wed", "03-24T23:00", "03-25T23:00"},
        {"sunday", "03-28T23:00", "03-29T22:00"},
        {"yesterday 9:05", "03-30T07:05", "03-30T07:05"},
        {"14:30:00", "03-31T12:30", "03-31T12:30"},
        {"2026-01-31", "01-30T23:00", "01-31T23:00"},
        {"2026-01-31 08:00", "01-31T07:00", "01-31T07:00"},
        {"2026-01-31T08:00:00-05:00", "01-31T13:00", "01-31T13:00"},
    };
    static const char *const bad[] = {"",      "2",        "last",       "24:00",    "9:5",
                                      "2 fig", "monday x", "2026-02-31", "2026-1-1", "-2h"};
    struct time_range time_range;
    char text[DATE_TEXT];
    int64_t now;

    setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", 1);
    tzset();
    assert_true(date_parse(span_of("2026-03-31T12:00"), true, &now));
    for (size_t i = 0; i < COUNT(good); i++) {
        assert_true(time_range_parse(span_of(good[i][0]), now, &time_range));
        assert_span((struct span){.data = date_format(time_range.first, text) + 5, .length = 11},
                    good[i][1]);
        assert_span((struct span){.data = date_format(time_range.end, text) + 5, .length = 11},
                    good[i][2]);
    }
    for (size_t i = 0; i < COUNT(bad); i++)
        assert_false(time_range_parse(span_of(bad[i]), now, &time_range));
    unsetenv("TZ");
    tzset();
}

TEST(an_ipc_queue_never_blocks_and_keeps_the_order_and_the_descriptors)
{
    struct ipc_queue queue = {0};
    struct ipc_message message = {0};
    struct error error;
    int ends[2], pipe_ends[2], fd = -1;

    assert_true(ipc_open(ends, &error));
    assert_int_equal(pipe(pipe_ends), 0);
    for (; queue.count < IPC_QUEUE_MAX - 1; message.id++)
        assert_true(ipc_queue_send(&queue, ends[0], &message, -1));
    unsigned last = message.id;
    assert_true(ipc_queue_send(&queue, ends[0], &message, pipe_ends[1]));
    close(pipe_ends[1]);
    assert_false(ipc_queue_send(&queue, ends[0], &message, -1));
    assert_int_equal(errno, ENOBUFS);

    for (unsigned id = 0; id <= last; id++) {
        assert_true(ipc_queue_flush(&queue, ends[0]) && ipc_receive(ends[1], &message, &fd));
        assert_int_equal(message.id, id);
        assert_int_equal(fd >= 0, id == last);
    }
    assert_int_equal(write(fd, "x", 1), 1);
    close(fd);
    close(pipe_ends[0]);

    while (!queue.count)
        assert_true(ipc_queue_send(&queue, ends[0], &message, -1));
    close(ends[1]);
    assert_false(ipc_queue_flush(&queue, ends[0]));
    assert_int_equal(queue.count, 0);
    close(ends[0]);
}

int test_base(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_are_digits_only_and_never_overflow),
        cmocka_unit_test(a_cursor_stays_failed),
        cmocka_unit_test(a_buffer_is_a_queue),
        cmocka_unit_test(slab_memory_is_zeroed_and_keeps_its_bytes_when_resized),
        cmocka_unit_test(a_table_keeps_what_it_is_given),
        cmocka_unit_test(a_table_finds_its_keys_whichever_others_have_gone),
        cmocka_unit_test(json_is_ascii_whatever_the_bytes),
        cmocka_unit_test(ranges_end_where_they_should),
        cmocka_unit_test(times_are_read_as_people_type_them),
        cmocka_unit_test(an_ipc_queue_never_blocks_and_keeps_the_order_and_the_descriptors),
    };

    return cmocka_run_group_tests_name("base", tests, NULL, NULL);
}
