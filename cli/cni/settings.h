/* What the operator has set for the CNI plugin. docs/kubernetes.md describes it. */
#pragma once

#include "base/json_object.h"

#define POLICY_ANNOTATION "postern/policy"

/* `settings` may be NULL. */
bool cni_check_settings(json_t *settings, struct error *error);
/* What is set for the namespace, or else for "*"; or NULL. */
const json_t *cni_namespace_settings(const json_t *settings, const char *namespace);
const char *cni_policy_directory(const json_t *settings);

/* Adds to an "attach" request the namespace's policy, or the one asked for, which may be NULL. */
bool cni_choose_policy(const json_t *settings, const char *namespace, const char *asked,
                       json_t *request, struct error *error);
