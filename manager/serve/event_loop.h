/*
 * The manager's event loop under `serve`. It waits for signals, the proxy's messages, control
 * connections and changes to the sandboxes' devices, and blocks on none of them.
 *
 * Changes are made one at a time. A change is a control command, a reload, or a sweep over the
 * named sandboxes. It may send requests to the proxy, and it is over when they all have answers.
 * Then the server is idle: it answers the command, and starts the next one. Signals and read-only
 * commands do not wait for that.
 */
#pragma once

#include "manager/serve/state.h"

/* The proxy must have been forked. Returns once it has been stopped; false if it failed. */
bool serve_event_loop(struct serve_state *server, struct error *error);
