/* Builds a request for the control socket from the flags that several commands share. */
#pragma once

#include "base/json_object.h"
#include "cli/flags.h"

/* The lists in a request's "policy", and the flags that fill them. It ends with a NULL key. */
extern const struct policy_list {
    const char *key, *flag;
} POLICY_LISTS[];

/* Each sets an error that names its flag. */
bool control_request_add_label(json_t *request, const char *pair, struct error *error);
bool control_request_add_inbound(json_t *request, const char *port, struct error *error);
bool control_request_add_policy(json_t *request, const struct policy_sources *sources,
                                struct error *error);

/*
 * Name the namespace to attach to, with its number as we see it. The server then notices if the
 * same words mean another namespace to it.
 */
bool control_request_add_process(json_t *request, pid_t pid, struct error *error);
bool control_request_add_namespace(json_t *request, const char *path, struct error *error);
