/* Why a host is inspected, for an origin that asks for a client certificate. */
#pragma once

#include "rules/engine.h"

/* Appends what to change so that the client's own TLS reaches the origin, with every cause. */
void inspection_explain_remedy(const struct policy *policy, const struct facts *facts,
                               struct buffer *out);
