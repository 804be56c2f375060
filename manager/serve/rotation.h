/* Log rotation. When a log has been renamed, the manager opens a new file for the proxy. */
#pragma once

#include "manager/serve/state.h"

/* Opens the logs for a proxy that is about to be forked. */
bool rotation_open_logs(struct serve_state *server, struct error *error);
/* Checks whether the logs have moved: a few times a second, or with `now`. */
void rotation_poll(struct serve_state *server, bool now);
