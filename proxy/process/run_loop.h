/* What the proxy's process does for `run`: one worker serves one sandbox's sandbox fds. */
#pragma once

#include "base/sandbox_fd.h"
#include "proxy/process/main.h"

struct run_job {
    const struct sandbox_fds *sandbox_fds;
    bool is_quiet;
};

/* A proxy_plan's `work`, for a run_job. */
bool proxy_run_loop(struct proxy_state *proxy, const void *job, struct error *error);
