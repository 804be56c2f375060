#include "proxy/process/sched_policy.h"

#include <sched.h>

void sched_policy_init(struct sched_policy *sched_policy)
{
    *sched_policy = (struct sched_policy){.is_fixed = sched_getscheduler(0) != SCHED_OTHER};
}

static bool is_busy(const struct sched_policy *sched_policy)
{
    return sched_policy->busy_windows == SCHED_POLICY_BUSY_WINDOWS;
}

void sched_policy_count_turn(struct sched_policy *sched_policy, int64_t now)
{
    int64_t elapsed = now - sched_policy->window_began;
    bool was_busy = is_busy(sched_policy);

    sched_policy->turns++;
    if (elapsed < SCHED_POLICY_WINDOW || sched_policy->is_fixed)
        return;
    if (sched_policy->turns < elapsed * SCHED_POLICY_BUSY_TURNS / SCHED_POLICY_WINDOW)
        sched_policy->busy_windows = 0;
    else if (!was_busy)
        sched_policy->busy_windows++;
    sched_policy->window_began = now;
    sched_policy->turns = 0;
    /* If this is refused, the worker is only slower. */
    if (is_busy(sched_policy) != was_busy)
        sched_setscheduler(0, was_busy ? SCHED_OTHER : SCHED_BATCH, &(struct sched_param){0});
}
