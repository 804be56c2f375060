/*
 * What a runtime must pass into a named sandbox: variables, and files that are kept in the state.
 */
#pragma once

#include "manager/sandboxes/description.h"
#include "manager/trust.h"

struct kit {
    /* All borrowed. */
    const struct roots *roots;
    const struct authority *authority; /* may be NULL */
    const char *log, *control;

    bool is_written; /* for the server's present policy */
};

/* Adds to the answer what docs/control.md lists for "env". `policy` is the sandbox's. */
bool kit_describe(struct kit *kit, const char *state, const json_t *description,
                  const struct policy *policy, json_t *answer, struct error *error);
/* Adds where the policy's credentials and secrets come from to "private" and "private_env". */
void kit_add_sources(json_t *answer, const struct policy *policy);
