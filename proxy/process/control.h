/* What the proxy's process does for `serve`. Its first thread obeys the manager; a worker pool
 * serves. */
#pragma once

#include "proxy/process/main.h"
#include "proxy/process/metrics.h"
#include "rules/load.h"

struct serve_job {
    const int *listeners;
    size_t listener_count;
    int metrics_listener; /* or -1 */
    const struct manager_counters *manager_counters;
    const struct policy_sources *sources;
};

/* A proxy_plan's `work`, for a serve_job. */
bool proxy_serve_loop(struct proxy_state *proxy, const void *job, struct error *error);
