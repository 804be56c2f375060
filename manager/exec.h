/* The life of one `postern sandbox exec`: it runs a command in a named sandbox, as `run` would. */
#pragma once

#include "base/json_object.h"
#include "netns/find_sockets.h"

struct exec_options {
    char **command;
    const char *user; /* may be NULL */
    struct paths shared_sockets;
    bool is_quiet;
};

/* `runtime_env` is the server's answer to "env". Returns the status, or -1 and the error. */
int exec_command(const json_t *runtime_env, const struct exec_options *options,
                 struct error *error);
