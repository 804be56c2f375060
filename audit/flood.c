#include "audit/flood.h"

enum {
    MAX_HOST_TALLIES = 100
};

struct tally {
    struct span facts;
    uint64_t written, counted;
};

/* Makes the record's tally if there are fewer than `limit`; else it may be NULL. */
static struct tally *find_tally(struct flood *flood, const struct record *record, size_t limit)
{
    struct buffer buffer = {0};

    record_format_facts(record, &buffer);
    struct span facts = buffer_span(&buffer);
    struct tally *tally = table_get(&flood->by_facts, facts);
    if (!tally && flood->tally_count < limit) {
        tally = arena_new(&flood->arena, sizeof(*tally));
        tally->facts = span_of(arena_span(&flood->arena, facts));
        table_put(&flood->by_facts, facts, tally);
        flood->tallies =
            arena_grow(&flood->arena, flood->tallies, flood->tally_count, sizeof(struct tally *));
        flood->tallies[flood->tally_count++] = tally;
    }
    buffer_free(&buffer);
    return tally;
}

static struct record vague_copy(const struct record *record)
{
    return (struct record){.event = record->event,
                           .identity = record->identity,
                           .verdict = record->verdict,
                           .reason = record->reason,
                           .protocol = record->protocol};
}

/* These tallies have only fields that take few values, so they need no limit. */
void flood_count(struct flood *flood, const struct record *record)
{
    struct record vague = vague_copy(record);

    find_tally(flood, &vague, SIZE_MAX)->counted++;
}

bool flood_admit(struct flood *flood, const struct record *record)
{
    struct tally *tally = find_tally(flood, record, FLOOD_MAX_RECORDS);

    if (tally && tally->written < FLOOD_MAX_REPEATS && flood->written < FLOOD_MAX_RECORDS) {
        tally->written++;
        flood->written++;
        return true;
    }
    if (!tally) {
        struct record by_host = vague_copy(record);
        by_host.host = record->host;
        by_host.addresses = record->addresses;
        by_host.address_count = record->address_count;
        tally = find_tally(flood, &by_host, FLOOD_MAX_RECORDS + MAX_HOST_TALLIES);
    }
    if (tally)
        tally->counted++;
    else
        flood_count(flood, record);
    return false;
}

void flood_flush(struct flood *flood, struct buffer *lines)
{
    for (size_t i = 0; i < flood->tally_count; i++)
        if (flood->tallies[i]->counted)
            record_format_with_facts(flood->tallies[i]->facts, flood->tallies[i]->counted, lines);
    table_free(&flood->by_facts, NULL);
    arena_free(&flood->arena);
    *flood = (struct flood){0};
}
