/* Checks on a whole policy: rules that cannot be enforced, that are too wide, or that are dead. */
#pragma once

#include "base/error.h"
#include "rules/policy.h"

/* Adds to the policy's warnings. False if the policy must not be used. */
bool lint_policy(struct policy *policy, struct error *error);
/* Whether anyone can get a name below this one. So it is for "", which is above all. */
bool lint_is_open_to_all(const char *name);
