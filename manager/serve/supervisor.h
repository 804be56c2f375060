/* Keeps the proxy and the signer running. Without a proxy, connections wait in the backlog. */
#pragma once

#include "manager/serve/state.h"

bool supervisor_start_proxy(struct serve_state *server, struct error *error);
/* For when the proxy has died or hung, or has failed to restart. Cleans up after it. */
void supervisor_proxy_lost(struct serve_state *server);
/* Starts a new proxy if there is none, at most twice a second. */
void supervisor_restart_proxy(struct serve_state *server);
/* Replaces a signer that has died or hangs, and tells the proxy. It needs two calls a second. */
void supervisor_watch_signer(struct serve_state *server);
