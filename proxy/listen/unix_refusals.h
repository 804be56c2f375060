/* Logs the connections to Unix sockets that a sandbox's socket supervisor has refused. */
#pragma once

#include "proxy/sandbox/sandbox.h"

/* Logs the queued reports, up to a limit. Returns false once the channel has closed. */
bool unix_refusals_read(struct sandbox *sandbox, int fd);
