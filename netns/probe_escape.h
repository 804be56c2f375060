/* Two things that a sandboxed command must be unable to do. Each returns true if it succeeds. */
#pragma once

#include "base/error.h"

/* Adds a table and deletes it in one transaction, so that success changes nothing. */
bool probe_escape_ruleset(struct error *error);
/* Has a child call setns() on the network namespace, and exit. */
bool probe_escape_namespace(int namespace, struct error *error);
