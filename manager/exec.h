/* The life of one `postern sandbox exec`: it runs a command in a named sandbox, as `run` would. */
#pragma once

#include "manager/launch/plan.h"

/* `runtime_env` is the server's answer to "env". Returns the status, or -1 and the error. */
int exec_command(const json_t *runtime_env, const struct launch_options *options,
                 struct error *error);
