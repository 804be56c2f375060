#include "proxy/io/pace.h"

#include <sched.h>

void pace_init(struct pace *pace)
{
    *pace = (struct pace){.is_fixed = sched_getscheduler(0) != SCHED_OTHER};
}

static bool is_busy(const struct pace *pace)
{
    return pace->busy_windows == PACE_BUSY_WINDOWS;
}

void pace_count_turn(struct pace *pace, int64_t now)
{
    int64_t elapsed = now - pace->window_began;
    bool was_busy = is_busy(pace);

    pace->turns++;
    if (elapsed < PACE_WINDOW || pace->is_fixed)
        return;
    if (pace->turns < elapsed * PACE_BUSY_TURNS / PACE_WINDOW)
        pace->busy_windows = 0;
    else if (!was_busy)
        pace->busy_windows++;
    pace->window_began = now;
    pace->turns = 0;
    /* If this is refused, the worker is only slower. */
    if (is_busy(pace) != was_busy)
        sched_setscheduler(0, was_busy ? SCHED_OTHER : SCHED_BATCH, &(struct sched_param){0});
}
