/*
 * Switches a busy worker thread to SCHED_BATCH. Normally, a thread that wakes preempts the process
 * that has just sent to it, and so handles one message for each context switch. Under SCHED_BATCH
 * the sender runs on, and the worker finds more to do each time. An idle CPU is still used at once.
 * The worker returns to SCHED_OTHER when its loop turns less often, whether because the load has
 * fallen or because it waits for a CPU.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    SCHED_POLICY_WINDOW = 20, /* milliseconds */
    SCHED_POLICY_BUSY_TURNS = 12,
    SCHED_POLICY_BUSY_WINDOWS = 8, /* in a row */
};

struct sched_policy {
    bool is_fixed; /* the operator has chosen a scheduling policy, which stays */
    int64_t window_began;
    unsigned turns, busy_windows;
};

/* Call this before the process is confined. */
void sched_policy_init(struct sched_policy *sched_policy);
/* Call this on the worker's thread, once for each turn of its loop. */
void sched_policy_count_turn(struct sched_policy *sched_policy, int64_t now);
