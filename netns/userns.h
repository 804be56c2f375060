/* User namespaces in which everyone keeps the ids that they have outside. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* Like fork(), but the child is in a new user namespace, and in the others that `flags` name. */
pid_t userns_fork(int flags);
/* Maps our own ids into a child's namespace; for root, every id that we can see. */
bool userns_map_ids(pid_t child, struct error *error);
/* If the system restricts user namespaces in a way that explains the error, adds the remedy. */
void userns_explain_error(struct error *error);
