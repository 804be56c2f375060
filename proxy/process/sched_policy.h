/*
 * How eagerly a worker's thread wakes.
 *
 * A thread that wakes usually takes its core from whoever has just sent to it, and so handles one
 * message for each switch. Under sustained load a worker asks for SCHED_BATCH instead: it lets the
 * sender finish, and finds more to do each time. A free core is still taken at once. It goes back
 * as soon as the load falls, as it also does if busy cores keep it waiting.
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

/* Before the process is confined. */
void sched_policy_init(struct sched_policy *sched_policy);
/* On the worker's thread, once a turn. */
void sched_policy_count_turn(struct sched_policy *sched_policy, int64_t now);
