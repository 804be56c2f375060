/* The life of one `postern sandbox exec`: it runs a command in a named sandbox, as `run` would. */
#pragma once

#include "base/members.h"

/*
 * `kit` is the server's answer to "env". `user` may be NULL. Returns the status, or -1 and the
 * error.
 */
int exec_command(const json_t *kit, char **command, const char *user, struct error *error);
