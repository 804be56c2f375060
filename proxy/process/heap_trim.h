/* Returns freed memory to the system. Without this, malloc() keeps all that it used at a peak. */
#pragma once

#include "proxy/io/loop.h"
#include "proxy/process/shared.h"

struct heap_trim {
    struct proxy_shared *shared; /* borrowed */
    size_t peak;                 /* the most connections since the last trim */
    int64_t last_trim;
    struct task task;
    struct timer tick;
};

void heap_trim_start(struct heap_trim *heap_trim, struct loop *loop, struct proxy_shared *shared);
void heap_trim_stop(struct heap_trim *heap_trim);
