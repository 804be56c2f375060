/*
 * `postern serve`. The manager holds the listeners, reads every file, keeps one proxy process
 * running, and owns the named sandboxes. It reads no traffic. This file's serve() sets all that up,
 * and then runs serve/event_loop.c.
 */
#pragma once

#include "manager/serve/options.h"

enum serve_result {
    SERVE_STOPPED,
    SERVE_FAILED,
    SERVE_BAD_POLICY
};

enum serve_result serve(const struct serve_options *options, struct error *error);
