/* Checks on a whole policy: rules that cannot be enforced, that are too wide, or that are dead. */
#pragma once

#include "base/error.h"
#include "rules/policy.h"

/* Adds to the policy's warnings. False if the policy must not be used. */
bool lint_policy(struct policy *policy, struct error *error);
