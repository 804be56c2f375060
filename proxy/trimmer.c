#include "proxy/trimmer.h"

#include <malloc.h>

enum {
    TRIM_TICK = 500, /* milliseconds */
    LONGEST_UNTRIMMED = 30000,
};

/* Seldom under a steady load, which would only take the pages again. */
static void trim(void *context)
{
    struct trimmer *trimmer = context;
    size_t connections = trimmer->commons->clients + trimmer->commons->idle;
    int64_t now = trimmer->task.loop->now;

    if (atomic_exchange(&trimmer->commons->wants_trim, false) || 2 * connections < trimmer->peak ||
        now - trimmer->last_trim > LONGEST_UNTRIMMED) {
        malloc_trim(0);
        trimmer->last_trim = now;
        trimmer->peak = 0;
    }
    if (connections > trimmer->peak)
        trimmer->peak = connections;
    timer_set(&trimmer->tick, TRIM_TICK);
}

void trimmer_start(struct trimmer *trimmer, struct loop *loop, struct commons *commons)
{
    *trimmer = (struct trimmer){.commons = commons, .last_trim = loop->now};
    task_init(&trimmer->task, loop, trim, trimmer);
    timer_init(&trimmer->tick, &trimmer->task);
    timer_set(&trimmer->tick, TRIM_TICK);
}

void trimmer_stop(struct trimmer *trimmer)
{
    timer_stop(&trimmer->tick);
    task_cancel(&trimmer->task);
}
