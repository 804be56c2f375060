/* A pod, as Kubernetes's API server has it. */
#pragma once

#include "base/json_object.h"

struct pod_name {
    const char *namespace, *name, *uid; /* the last may be NULL */
};

/* `api` is that of the settings. The caller takes over the pod, which is NULL on an error. */
json_t *pod_fetch(const json_t *api, const struct pod_name *name, struct error *error);
/*
 * Adds to an "attach" request its containers' capabilities, its search domains and, if asked, its
 * ports.
 */
void pod_describe(const json_t *pod, bool with_ports, json_t *request);
