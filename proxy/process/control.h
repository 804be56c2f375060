/*
 * The event loop of the proxy's main thread. It handles the manager's messages and serves metrics.
 * The worker threads, which it starts and stops, handle all other traffic.
 */
#pragma once

#include "proxy/process/state.h"

/* Creates the worker threads, which read no traffic yet. Returns NULL on an error. */
struct control_loop *control_loop_new(struct proxy_state *proxy, struct error *error);
/* Serves until the manager stops the proxy, or draining is over. */
void control_loop_run(struct control_loop *control);
/* Removes the sandboxes and ends the worker threads. Returns once their records are written. */
void control_loop_free(struct control_loop *control);
