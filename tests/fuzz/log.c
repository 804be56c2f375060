/* A file of the audit log, which may be compressed. It is read, verified and summed up. */
#include <stdio.h>
#include <unistd.h>

#include "audit/read/filter.h"
#include "audit/read/summary.h"
#include "audit/read/verifier.h"
#include "base/json_object.h"
#include "base/system.h"
#include "tests/fuzz/fuzz.h"

struct tally {
    struct summary summary;
    struct verifier verifier;
    uint64_t chained;
};

static void on_break(void *context, const struct entry *entry, const char *why)
{
    (void)context;
    REQUIRE(entry->line_number && why[0]);
}

static void on_end(void *context, const struct checked_chain *chain)
{
    ((struct tally *)context)->chained += chain->records;
}

/* Its texts are inert on a terminal, and jansson reads the line as we did. */
static bool visit(void *context, const struct entry *entry)
{
    struct tally *tally = context;
    struct buffer subject = {0};
    json_t *record = json_loadb(entry->line.data, entry->line.length, JSON_REJECT_DUPLICATES, NULL);
    struct span rule = span_of(json_get_string(record, "rule"));

    entry_add_subject(entry, &subject);
    REQUIRE(fuzz_is_printable(buffer_span(&subject)) && fuzz_is_printable(entry->line));
    REQUIRE(fuzz_is_printable(span_of(entry->detail)));
    REQUIRE(!record || !fuzz_is_printable(rule) || span_is(rule, entry->rule));
    REQUIRE(!record || (uint64_t)json_get_integer(record, "seq") == entry->seq);
    json_decref(record);
    buffer_free(&subject);
    verifier_add(&tally->verifier, entry);
    return summary_add(&tally->summary, entry);
}

static void check_totals(const struct tally *tally)
{
    const struct summary *summary = &tally->summary;
    uint64_t bytes = 0;

    for (size_t i = 0; i < summary->timeline.count; i++)
        bytes += summary->timeline.slots[i].bytes;
    REQUIRE(bytes == summary->total.bytes_sent + summary->total.bytes_down);
    REQUIRE(tally->chained == summary->records);
}

bool fuzz_log(struct span input)
{
    struct tally tally = {.verifier = {.takes_partial = input.length % 2,
                                       .on_break = on_break,
                                       .on_end = on_end,
                                       .context = &tally}};
    char path[sizeof("/proc/self/fd/-2147483648")];
    struct reader_options reader_options = {
        .paths = (const char *[]){path}, .path_count = 1, .is_silent = true};
    struct error error;
    uint64_t skipped = 0;
    int fd = system_memory_file(input);

    REQUIRE(fd >= 0);
    snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
    summary_init(&tally.summary);
    verifier_begin(&tally.verifier);
    bool read =
        log_filter_visit(&reader_options, &(struct log_filter){0}, visit, &tally, &skipped, &error);
    verifier_finish(&tally.verifier);
    summary_sort(&tally.summary);
    check_totals(&tally);
    summary_free(&tally.summary);
    close(fd);
    return read && !skipped && tally.chained;
}
