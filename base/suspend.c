#include "base/suspend.h"

#include <time.h>

/* CLOCK_BOOTTIME runs on during a suspend, and CLOCK_MONOTONIC does not. */
int64_t network_time_suspended(void)
{
    struct timespec with_sleep, without;

    clock_gettime(CLOCK_MONOTONIC, &without);
    clock_gettime(CLOCK_BOOTTIME, &with_sleep);
    return (int64_t)(with_sleep.tv_sec - without.tv_sec) * 1000 +
           (with_sleep.tv_nsec - without.tv_nsec) / 1000000;
}
