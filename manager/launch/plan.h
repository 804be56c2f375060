/* Builds the plan by which `run` and `sandbox exec` launch a command in a sandbox. */
#pragma once

#include "base/json_object.h"
#include "manager/launch/trust.h"
#include "netns/launch.h"
#include "rules/policy.h"

/* What the user has asked for. */
struct launch_options {
    char **command;
    const char *user; /* may be NULL */
    struct paths shared_sockets;
    bool is_quiet;
};

/* What the command must be given, and kept from, to work in its sandbox. All of it is borrowed. */
struct sandbox_setup {
    struct address proxy; /* for the proxy variables */
    struct range pool;    /* the synthetic addresses, among them the name server's */
    const struct roots *roots;
    struct span ca; /* PEM; empty if nothing is inspected */

    struct paths private_paths;           /* hidden from the command */
    struct string_list private_variables; /* removed from its environment */
    const json_t *secret_digests;         /* as manager/launch/redaction.h has them */
    struct string_list placeholders;      /* NAME=VALUE, for each secret */
};

/* Fills in all of the plan but its network. The plan lives in the arena. */
bool launch_plan_build(const struct launch_options *options, const struct sandbox_setup *setup,
                       struct arena *arena, struct launch_plan *plan, struct error *error);
