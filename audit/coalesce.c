#include "audit/coalesce.h"

enum {
    MAX_HOST_TALLIES = 100
};

struct coalesced_count {
    struct span facts;
    uint64_t written, counted;
    uint64_t parent_id; /* of the first record, so that a count of sub-requests is one too */
};

/* Finds the record's tally, or creates it. Returns NULL if that would exceed `limit` tallies. */
static struct coalesced_count *find_tally(struct coalescer *coalescer, const struct record *record,
                                          size_t limit)
{
    struct buffer buffer = {0};

    record_format_facts(record, &buffer);
    struct span facts = buffer_span(&buffer);
    struct coalesced_count *tally = table_get(&coalescer->by_facts, facts);
    if (!tally && coalescer->tally_count < limit) {
        tally = arena_new(&coalescer->arena, sizeof(*tally));
        tally->facts = span_of(arena_span(&coalescer->arena, facts));
        tally->parent_id = record->parent_id;
        table_put(&coalescer->by_facts, facts, tally);
        coalescer->tallies = arena_grow(&coalescer->arena, coalescer->tallies,
                                        coalescer->tally_count, sizeof(struct coalesced_count *));
        coalescer->tallies[coalescer->tally_count++] = tally;
    }
    buffer_free(&buffer);
    return tally;
}

static struct record coarse_copy(const struct record *record)
{
    return (struct record){.event = record->event,
                           .identity = record->identity,
                           .verdict = record->verdict,
                           .reason = record->reason,
                           .protocol = record->protocol};
}

/* These fields have few possible values, so their tallies need no limit. */
void coalescer_count(struct coalescer *coalescer, const struct record *record)
{
    struct record coarse = coarse_copy(record);

    find_tally(coalescer, &coarse, SIZE_MAX)->counted++;
}

bool coalescer_admit(struct coalescer *coalescer, const struct record *record)
{
    struct coalesced_count *tally = find_tally(coalescer, record, COALESCE_MAX_RECORDS);

    if (tally && tally->written < COALESCE_MAX_REPEATS &&
        coalescer->written < COALESCE_MAX_RECORDS) {
        tally->written++;
        coalescer->written++;
        return true;
    }
    if (!tally) {
        struct record by_host = coarse_copy(record);
        by_host.host = record->host;
        by_host.addresses = record->addresses;
        by_host.address_count = record->address_count;
        tally = find_tally(coalescer, &by_host, COALESCE_MAX_RECORDS + MAX_HOST_TALLIES);
    }
    if (tally)
        tally->counted++;
    else
        coalescer_count(coalescer, record);
    return false;
}

void coalescer_flush(struct coalescer *coalescer, struct buffer *lines)
{
    for (size_t i = 0; i < coalescer->tally_count; i++)
        if (coalescer->tallies[i]->counted)
            record_format_with_facts(coalescer->tallies[i]->facts, coalescer->tallies[i]->parent_id,
                                     coalescer->tallies[i]->counted, lines);
    table_free(&coalescer->by_facts, NULL);
    arena_free(&coalescer->arena);
    *coalescer = (struct coalescer){0};
}
