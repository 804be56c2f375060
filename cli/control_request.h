/* Builds a request for the control socket from the flags that several commands share. */
#pragma once

#include "base/json_object.h"
#include "cli/flags.h"

/* The lists in a request's "policy", with the flags that fill them. A NULL key ends the array. */
extern const struct policy_list {
    const char *key, *flag;
} POLICY_LISTS[];

/* On failure, these set an error that names the flag. */
bool control_request_add_label(json_t *request, const char *pair, struct error *error);
bool control_request_add_inbound(json_t *request, const char *port, struct error *error);
bool control_request_add_policy(json_t *request, const struct policy_sources *sources,
                                struct error *error);

/*
 * These two name the network namespace to attach to. They add its inode number, so that the server
 * notices if the same pid or path names another namespace for the server.
 */
bool control_request_add_process(json_t *request, pid_t pid, struct error *error);
bool control_request_add_namespace(json_t *request, const char *path, struct error *error);
