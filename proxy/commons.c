#include "proxy/commons.h"

#include <malloc.h>

#include "base/memory_limit.h"

enum {
    MAX_CLIENTS = 32768
};

const uint64_t DURATION_BOUNDS[] = {5, 25, 100, 500, 2500, 10000, 60000, 600000};

void commons_set_budget(struct commons *commons, size_t descriptors, size_t workers)
{
    size_t clients = descriptors / 8 * 3;

    commons->max_clients = clients < MAX_CLIENTS ? clients : MAX_CLIENTS;
    commons->max_waiting_each = commons->max_clients / 4 / workers;
    commons->max_idle = descriptors / 8;
    commons->max_pipes_each = descriptors / 16 / workers;
}

/* The other half is for the program, its policies and caches, sockets, and malloc()'s slack. */
void commons_set_memory_budget(struct commons *commons)
{
    commons->max_memory = memory_limit_find() / 2;
    /* Each thread's arena would keep its own peak mapped. */
    if (memory_limit_counts_mappings())
        mallopt(M_ARENA_MAX, 1);
}

void commons_count(struct commons *commons, const struct record *record)
{
    struct counters *counters = &commons->counters;
    size_t bucket = 0;

    if (record->bytes_sent)
        counters->bytes_sent += record->bytes_sent;
    if (record->event < EVENT_END) {
        counters->decisions[record->event][record->verdict][record->reason]++;
        return;
    }
    while (bucket < DURATION_BUCKETS && record->ms > DURATION_BOUNDS[bucket])
        bucket++;
    counters->durations[bucket]++;
    counters->milliseconds += record->ms;
    counters->ends[record->reason]++;
    counters->bytes_up += record->bytes_up;
    counters->bytes_down += record->bytes_down;
}
