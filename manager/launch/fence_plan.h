/* Derives from a policy which connections the fence must redirect to the proxy. */
#pragma once

#include "netns/fence.h"
#include "rules/policy.h"

void fence_plan_build(const struct policy *policy, struct arena *arena, struct fence *fence);
