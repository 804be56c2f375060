#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "audit/chain.h"
#include "audit/coalesce.h"
#include "base/system.h"
#include "tests/unit/unit.h"

static const struct identity IDENTITY = {.sandbox = "box", .instance = "1"};

static uint64_t number_in(struct span line, const char *key)
{
    const char *found = memmem(line.data, line.length, key, strlen(key));

    return found ? strtoull(found + strlen(key), NULL, 10) : 0;
}

static bool append(struct chain *chain, int count)
{
    struct buffer lines = {0};

    while (count--)
        record_format(&(struct record){.event = EVENT_DNS, .identity = &IDENTITY, .host = "a.test"},
                      &lines);
    bool written = chain_append(chain, buffer_span(&lines));
    buffer_free(&lines);
    return written;
}

/* Checks the links. Returns how many records the log has or reports as lost. */
static uint64_t verify(struct span log)
{
    char head[SHA256_TEXT] = "0000";
    uint64_t seq = 0, records = 0, torn = 0;

    for (struct span line; span_cut(&log, '\n', &line);) {
        assert_true(line.length > 0);
        if (!span_ends(line, "\"}")) {
            torn++;
            continue;
        }
        assert_int_equal(number_in(line, "\"seq\":"), ++seq);
        assert_true(span_contains(line, head));
        sha256_text(line, head);
        torn -= span_contains(line, "torn-line");
        records += span_contains(line, "a.test") + number_in(line, "\"count\":");
    }
    assert_int_equal(torn, 0);
    return records;
}

TEST(the_chain_survives_a_write_that_stops_at_any_byte)
{
    struct rlimit unlimited;

    signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &unlimited);
    for (rlim_t room = 0; room < 500; room++) {
        struct chain chain;
        struct buffer log = {0};
        char path[32];
        int fd = memfd_create("log", 0);

        chain_init(&chain, fd, false, &IDENTITY);
        assert_true(append(&chain, 1));
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){.rlim_cur = (rlim_t)lseek(fd, 0, SEEK_CUR) + room,
                                                 .rlim_max = unlimited.rlim_max});
        bool written = append(&chain, 3) || append(&chain, 1);
        setrlimit(RLIMIT_FSIZE, &unlimited);
        assert_false(written);
        assert_true(append(&chain, 1));

        snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
        assert_true(system_read_file(path, SIZE_MAX, &log));
        assert_int_equal(verify(buffer_span(&log)), 6);
        buffer_free(&log);
        chain_free(&chain);
        close(fd);
    }
}

TEST(a_count_of_subrequests_has_a_parent_id)
{
    struct coalescer coalescer = {0};
    struct buffer counts = {0};
    struct record record = {.event = EVENT_REQUEST, .identity = &IDENTITY, .parent_id = 7};

    while (coalescer_admit(&coalescer, &record))
        record.parent_id++;
    coalescer_flush(&coalescer, &counts);
    assert_true(span_ends(buffer_span(&counts), ",\"parent_id\":7,\"count\":1\n"));
    buffer_free(&counts);
}

TEST(a_flood_is_bounded_and_counted_exactly)
{
    for (uint32_t kinds = 1; kinds <= 100000; kinds *= 10) {
        struct coalescer coalescer = {0};
        struct buffer counts = {0};
        uint64_t total = 0, lines = 0;

        for (int i = 0; i < 10000; i++) {
            char host[32];
            snprintf(host, sizeof(host), "n%u.test", chance(kinds));
            lines += coalescer_admit(
                &coalescer,
                &(struct record){.event = EVENT_DNS, .identity = &IDENTITY, .host = host});
        }
        total = lines;
        coalescer_flush(&coalescer, &counts);
        for (struct span rest = buffer_span(&counts), line; span_cut(&rest, '\n', &line); lines++)
            total += number_in(line, "\"count\":");
        assert_int_equal(total, 10000);
        assert_in_range(lines, COALESCE_MAX_REPEATS, kinds == 1 ? COALESCE_MAX_REPEATS + 1 : 1101);
        buffer_free(&counts);
    }
}

int test_audit(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_chain_survives_a_write_that_stops_at_any_byte),
        cmocka_unit_test(a_count_of_subrequests_has_a_parent_id),
        cmocka_unit_test(a_flood_is_bounded_and_counted_exactly),
    };

    return cmocka_run_group_tests_name("audit", tests, NULL, NULL);
}
