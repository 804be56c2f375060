/*
 * Tells a proxy that is hung from one that is slow. When a loop misses its heartbeat, the thread's
 * state says why: waiting for a disk or for a processor is never held against it. Nor is time in
 * which the manager did not run either, as under a frozen control group or a suspended machine.
 */
#pragma once

#include <stdint.h>

#include "proxy/process/heartbeat.h"

/* In milliseconds. */
struct watchdog_limits {
    int stopped;  /* by a signal */
    int blocked;  /* asleep, after a missed heartbeat */
    int spinning; /* of processor time, after a missed heartbeat */
};

struct watchdog {
    struct heartbeat *heartbeats; /* a child that is forked later shares them */
    size_t loop_count;
    struct loop_record *records;
    int64_t last_check;
    int64_t watched; /* milliseconds in which we were running and checking */
    int64_t stopped;
};

bool watchdog_init(struct watchdog *watchdog, size_t loop_count, struct error *error);
/*
 * To be called at least twice a second, with the proxy, which is our child, and the broker that it
 * may be waiting for. Returns NULL, or how the proxy is hung, as in "was stopped by a signal".
 */
const char *watchdog_check(struct watchdog *watchdog, pid_t proxy, pid_t broker,
                           const struct watchdog_limits *limits);
/* Whether a signal has stopped the child. */
bool watchdog_is_stopped(pid_t child);
void watchdog_free(struct watchdog *watchdog);
