/* Takes memory back from the sandboxes on one worker that are near or over their limits. */
#pragma once

#include "proxy/io/loop.h"

struct worker;

struct reclaimer {
    struct worker *worker;
    struct task task;
    struct timer tick;
    int64_t last_run;
};

void reclaimer_start(struct reclaimer *reclaimer, struct worker *worker);
/* Between turns: keeps it ticking while the worker holds memory, since limits can fall. */
void reclaimer_watch(struct reclaimer *reclaimer);
/* A sandbox has gone over its limit. */
void reclaimer_wake(struct reclaimer *reclaimer);
void reclaimer_stop(struct reclaimer *reclaimer);
