/*
 * Recognises a package registry that the policy does not list, so that no advice opens it as a
 * plain host, where no package rule would hold.
 */
#pragma once

#include "rules/engine.h"

/* For a destination that no rule allows. Returns `usual` if it has nothing to do with packages. */
struct advice registry_advice(const struct policy *policy, const struct facts *facts,
                              struct advice usual, struct arena *arena);
/* The same for a destination that was refused for its address. */
struct advice registry_advice_for_private(const struct policy *policy, const struct facts *facts,
                                          enum address_block block, struct advice usual,
                                          struct arena *arena);
/* Whether the URL is on the host and port of a registry's mirror. */
bool registries_have_mirror(const struct policy *policy, const struct url *url);
