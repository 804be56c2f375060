/* Gives freed memory back to the system. The allocator alone keeps all that a peak has taken. */
#pragma once

#include "proxy/commons.h"
#include "proxy/io/loop.h"

struct trimmer {
    struct commons *commons; /* borrowed */
    size_t peak;             /* connections, since the last trim */
    int64_t last_trim;
    struct task task;
    struct timer tick;
};

void trimmer_start(struct trimmer *trimmer, struct loop *loop, struct commons *commons);
void trimmer_stop(struct trimmer *trimmer);
