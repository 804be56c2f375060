/* Gives freed memory back to the system. The allocator alone keeps all that a peak has taken. */
#pragma once

#include "proxy/crew.h"

struct trimmer {
    const struct commons *commons; /* borrowed */
    struct crew *crew;             /* borrowed; NULL under `run` */
    size_t peak;                   /* connections, since the last trim */
    int64_t last_trim;
    struct task task;
    struct timer tick;
};

void trimmer_start(struct trimmer *trimmer, struct loop *loop, const struct commons *commons,
                   struct crew *crew);
void trimmer_stop(struct trimmer *trimmer);
