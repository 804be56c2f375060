/* Makes a sandbox resolve every name but its own through postern. */
#pragma once

#include "base/address.h"
#include "netns/view.h"

/* Covers resolv.conf, nsswitch.conf and hosts. */
void naming_furnish(const struct range *pool, struct view *view, struct arena *arena);
