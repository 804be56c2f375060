/* `postern sandbox exec`: runs a command in a named sandbox, set up as under `run`. */
#pragma once

#include "manager/launch/plan.h"

/*
 * `runtime_env` is the server's answer to "env". Returns the command's status, or -1 on an error.
 */
int exec_command(const json_t *runtime_env, const struct launch_options *options,
                 struct error *error);
