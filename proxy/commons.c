#include "proxy/commons.h"

/* With their buffers full, this many take a few gigabytes. */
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

void commons_count(struct commons *commons, const struct record *record)
{
    struct counters *counters = &commons->counters;
    size_t bucket = 0;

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
