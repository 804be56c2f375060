/* The explanation for a connection to a Unix socket that the socket supervisor has refused. */
#pragma once

#include "base/sandbox_fd.h"
#include "rules/explain.h"

/* `report` is a message from a SANDBOX_FD_UNIX_REFUSALS. */
void unix_refusal_explain(const struct ipc_message *report, struct explanation *explanation);
/* Like unix_refusal_explain(), but from the `path` of a record. */
void unix_refusal_explain_logged(const char *path, struct explanation *explanation);
