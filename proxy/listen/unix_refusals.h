/* Logs the connections to Unix sockets that a sandbox's socket supervisor has refused. */
#pragma once

#include "base/sandbox_fd.h"
#include "proxy/sandbox/sandbox.h"

/* Logs the queued reports, up to a limit. Returns false once the channel has closed. */
bool unix_refusals_read(struct sandbox *sandbox, int fd);
void unix_refusal_explain(const struct ipc_message *report, struct explanation *explanation);
/* Like unix_refusal_explain(), but from the `path` of a record. */
void unix_refusal_explain_logged(const char *path, struct explanation *explanation);
