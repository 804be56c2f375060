/* User namespaces with an identity mapping: every id is the same inside as outside. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* Like fork(), but with CLONE_NEWUSER and the other CLONE_NEW* flags in `flags`. */
pid_t userns_fork(int flags);
/*
 * Writes the child's uid_map and gid_map. For root, they map every id that is mapped in the current
 * namespace. For another user, they map only that user's own uid and gid.
 */
bool userns_map_ids(pid_t child, struct error *error);
/* If a known restriction on user namespaces explains the error, appends how to lift it. */
void userns_explain_error(struct error *error);
