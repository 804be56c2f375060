/* The confined process that serves a sandbox's doors and writes its log. It dies with us. */
#pragma once

#include "audit/file.h"
#include "netns/network.h"
#include "proxy/sandbox.h"

/* The process gets a copy of all this by fork(). */
struct proxy_plan {
    struct worker_setup worker; /* without the writer */
    struct policy *policy;
    const struct doors *doors;
    const struct log_file *log;
    const char *command;
    bool is_quiet;
};

struct proxy_process {
    pid_t pid;
    int channel;
};

/* Returns once it is confined and its `start` record has been written. */
bool proxy_start(struct proxy_process *process, const struct proxy_plan *plan, struct error *error);
/* When its channel is readable: prints what it has to say. False if it has gone. */
bool proxy_listen(struct proxy_process *process);
/* Lets it finish the log, and prints its last words. False if it had failed. */
bool proxy_stop(struct proxy_process *process, struct error *error);
