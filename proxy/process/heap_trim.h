/* Gives freed memory back to the system. The allocator alone keeps all that a peak has taken. */
#pragma once

#include "proxy/io/loop.h"
#include "proxy/process/shared.h"

struct heap_trim {
    struct proxy_shared *shared; /* borrowed */
    size_t peak;                 /* connections, since the last trim */
    int64_t last_trim;
    struct task task;
    struct timer tick;
};

void heap_trim_start(struct heap_trim *heap_trim, struct loop *loop, struct proxy_shared *shared);
void heap_trim_stop(struct heap_trim *heap_trim);
