/* The control socket's commands about named sandboxes. docs/control.md describes them. */
#pragma once

#include "manager/sandboxes/runtime_env.h"
#include "manager/sandboxes/set.h"

/* Carries the request out, and adds to the answer. Any command but these is an error. */
bool control_dispatch(struct sandbox_set *set, struct runtime_env *runtime_env, json_t *request,
                      json_t *answer, struct error *error);
