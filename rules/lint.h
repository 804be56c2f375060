/* Checks a whole policy for rules that cannot be enforced, are too wide, or can never match. */
#pragma once

#include "base/error.h"
#include "rules/policy.h"

/* Adds to the policy's warnings. False if the policy must not be used. */
bool lint_policy(struct policy *policy, struct error *error);
/* Whether anyone can register a name below this one: a public suffix, or "" for the root. */
bool lint_is_open_to_all(const char *name);
