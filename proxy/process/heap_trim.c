#include "proxy/process/heap_trim.h"

#include <malloc.h>

enum {
    TRIM_TICK = 500, /* milliseconds */
    LONGEST_UNTRIMMED = 30000,
};

/* Trims rarely under a steady load, which would only allocate the same pages again. */
static void trim(void *context)
{
    struct heap_trim *heap_trim = context;
    size_t connections = heap_trim->shared->clients + heap_trim->shared->idle;
    int64_t now = heap_trim->task.loop->now;

    if (atomic_exchange(&heap_trim->shared->wants_trim, false) ||
        2 * connections < heap_trim->peak || now - heap_trim->last_trim > LONGEST_UNTRIMMED) {
        malloc_trim(0);
        heap_trim->last_trim = now;
        heap_trim->peak = 0;
    }
    if (connections > heap_trim->peak)
        heap_trim->peak = connections;
    timer_set(&heap_trim->tick, TRIM_TICK);
}

void heap_trim_start(struct heap_trim *heap_trim, struct loop *loop, struct proxy_shared *shared)
{
    *heap_trim = (struct heap_trim){.shared = shared, .last_trim = loop->now};
    task_init(&heap_trim->task, loop, trim, heap_trim);
    timer_init(&heap_trim->tick, &heap_trim->task);
    timer_set(&heap_trim->tick, TRIM_TICK);
}

void heap_trim_stop(struct heap_trim *heap_trim)
{
    timer_stop(&heap_trim->tick);
    task_cancel(&heap_trim->task);
}
