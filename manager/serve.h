/*
 * The life of `postern serve`. The manager holds the listeners, reads every file, and keeps one
 * proxy process alive, and has the set of named sandboxes. It reads no traffic.
 */
#pragma once

#include "rules/load.h"

enum {
    SERVE_MAX_WORKERS = 256
};

/* What is zero or NULL has its default. */
struct serve_options {
    struct policy_sources sources;
    struct endpoint *listeners;
    size_t listener_count;
    struct endpoint metrics; /* the port is 0 for none */
    const char *audit, *state, *control;
    size_t workers;
    int ready; /* a channel that is told when it listens */
};

enum serve_result {
    SERVE_STOPPED,
    SERVE_FAILED,
    SERVE_BAD_POLICY
};

enum serve_result serve(const struct serve_options *options, struct error *error);
