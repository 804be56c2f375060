/* What the proxy's process does for `run`: one worker serves one sandbox's doors. */
#pragma once

#include "base/door.h"
#include "manager/service.h"

struct run_job {
    const struct doors *doors;
    bool is_quiet;
};

/* A proxy_plan's `work`, for a run_job. */
bool run_service(struct service *service, const void *job, struct error *error);
