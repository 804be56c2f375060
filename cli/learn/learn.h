/* `run --learn`: observes a command, and writes the policy that it needs. */
#pragma once

#include "cli/flags.h"
#include "cli/log/presets.h"
#include "manager/run.h"

/* A zeroed one may be freed. */
struct learn_state {
    const char *path;
    const struct run_options *options;
    int directory; /* that the file goes into; 0 until it is opened */
    struct preset_set preset_set;
    struct policy_sources given; /* what the operator gave, which the file repeats */
    struct snapshot snapshot;
};

/*
 * Call this before the policy is loaded. It checks that the file can be written, and adds the rules
 * for observing.
 */
bool learn_prepare(struct learn_state *learn, struct flags *flags, struct run_options *options,
                   struct error *error);
void learn_free(struct learn_state *learn);
