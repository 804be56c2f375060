/* What the proxy's process does for `serve`. Its first thread obeys the manager; a crew serves. */
#pragma once

#include "manager/service.h"
#include "proxy/metrics.h"
#include "rules/load.h"

struct serve_job {
    const int *listeners;
    size_t listener_count;
    int metrics_listener; /* or -1 */
    const struct history *history;
    const struct policy_sources *sources;
};

/* A proxy_plan's `work`, for a serve_job. */
bool serve_service(struct service *service, const void *job, struct error *error);
