/* Carries out a probe's attempts on each side of the fence, and notes what the canaries saw. */
#pragma once

#include "manager/probe/attempt.h"
#include "manager/probe/canary.h"
#include "manager/probe/probe.h"

struct trials {
    struct attempt attempts[TRIAL_COUNT];
    int descriptors[TRIAL_COUNT][SIDE_COUNT]; /* borrowed; what goes with an attempt, or -1 */
    struct canaries canaries;
    struct probe_report *report;

    /* Runs the command in the fence, in a child of ours. Returns its status, or -1. */
    int (*launch)(char **command, const void *job, struct error *error);
    const void *job;
};

void trials_init(struct trials *trials, struct probe_report *report);
/* Leaves an attempt out, on one side or on both. */
void trials_skip_side(struct trials *trials, enum trial trial, enum side side, const char *why);
void trials_skip(struct trials *trials, enum trial trial, const char *why);
bool trials_run(struct trials *trials, struct error *error);
