/* Carries out a probe's attempts on each side of the fence, and notes what the canaries saw. */
#pragma once

#include "manager/probe/attempt.h"
#include "manager/probe/canary.h"
#include "manager/probe/probe.h"

struct probe_checks {
    struct attempt attempts[CHECK_COUNT];
    int descriptors[CHECK_COUNT][SIDE_COUNT]; /* borrowed; what goes with an attempt, or -1 */
    struct canaries canaries;
    struct probe_report *report;

    /* Runs the command in the fence, in a child of ours. Returns its status, or -1. */
    int (*launch)(char **command, const void *job, struct error *error);
    const void *job;
};

void checks_init(struct probe_checks *checks, struct probe_report *report);
/* Leaves an attempt out, on one side or on both. */
void checks_skip_side(struct probe_checks *checks, enum probe_check check, enum side side,
                      const char *why);
void checks_skip(struct probe_checks *checks, enum probe_check check, const char *why);
bool checks_run(struct probe_checks *checks, struct error *error);
