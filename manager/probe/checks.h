/* Runs a probe's attempts on each side of the fence, and records what the canaries received. */
#pragma once

#include "manager/probe/attempt.h"
#include "manager/probe/canary.h"
#include "manager/probe/probe.h"

struct probe_checks {
    struct attempt attempts[CHECK_COUNT];
    int descriptors[CHECK_COUNT][SIDE_COUNT]; /* borrowed; sent with an attempt, or -1 */
    struct canaries canaries;
    struct probe_report *report;

    /* Called in a child, to run the command within the fence. Returns its exit status, or -1. */
    int (*launch)(char **command, const void *job, struct error *error);
    const void *job;
};

void checks_init(struct probe_checks *checks, struct probe_report *report);
/* These two skip an attempt, on one side or on both. */
void checks_skip_side(struct probe_checks *checks, enum probe_check check, enum side side,
                      const char *why);
void checks_skip(struct probe_checks *checks, enum probe_check check, const char *why);
bool checks_run(struct probe_checks *checks, struct error *error);
