/*
 * Reloading the server's policy. The manager loads the policy first, then the proxy loads the
 * manager's snapshot of its files, and then each named sandbox is reloaded in turn.
 */
#pragma once

#include "manager/serve/state.h"

/* The result goes to `server->command`, which is NULL after SIGHUP. */
void reload_start(struct serve_state *server);
/* For when `is_reloading` is set, and the proxy and the sandboxes have nothing left to do. */
void reload_finish(struct serve_state *server);

/* These three are also used when the server starts. */
bool serve_check_listeners(const struct serve_state *server, const struct policy *policy,
                           struct error *error);
bool serve_check_ca(const struct serve_state *server, const struct policy *policy,
                    struct error *error);
void serve_print_warnings(struct policy *policy, const struct serve_options *options);
