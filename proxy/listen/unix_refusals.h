/* Reads what a sandbox's init reports on a SANDBOX_FD_UNIX_REFUSALS. */
#pragma once

#include "base/sandbox_fd.h"
#include "proxy/sandbox/sandbox.h"

/* Logs the reports that wait, up to as many as the channel holds. False once it has closed. */
bool unix_refusals_read(struct sandbox *sandbox, int fd);
void unix_refusal_explain(const struct ipc_message *report, struct explanation *explanation);
/* The same from a record's `path`. */
void unix_refusal_explain_logged(const char *path, struct explanation *explanation);
