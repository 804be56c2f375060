/*
 * What a runtime must pass into a named sandbox: variables, and files that are kept in the state.
 */
#pragma once

#include "manager/launch/trust.h"
#include "manager/sandboxes/spec.h"

struct runtime_env {
    /* All borrowed. */
    const struct roots *roots;
    const struct buffer *ca; /* its certificate in PEM; empty if there is none */
    const char *log, *control;

    bool is_written; /* for the server's present policy */
};

/* Adds to the answer what docs/control.md lists for "env". `policy` is the sandbox's. For a sandbox
 * that is yet to be attached, the spec has no name. `hostname` may be NULL. */
bool runtime_env_describe(struct runtime_env *runtime_env, const char *state,
                          const struct sandbox_spec *spec, const char *hostname,
                          const struct policy *policy, json_t *answer, struct error *error);
/* Adds where the policy's credentials and secrets come from to "private" and "private_env". */
void runtime_env_add_sources(json_t *answer, const struct policy *policy);
