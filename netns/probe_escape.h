/* What a command must not be able to do to its fence. `postern probe` tries both. */
#pragma once

#include "base/error.h"

/* Adds a table and deletes it in one transaction, so that success changes nothing. */
bool probe_escape_ruleset(struct error *error);
/* Has a child join the network namespace, and exit. */
bool probe_escape_namespace(int namespace, struct error *error);
