/* Explains a refusal by a rule's conditions on the query or the body, and advises a rule. */
#pragma once

#include "rules/engine.h"

/* Words for what the rule stopped, such as "it updates refs/heads/main". NULL if there are none. */
const char *body_refusal_detail(const struct rule *rule, const struct facts *facts,
                                struct arena *arena);
/*
 * Advises an allow rule like `rule`, but for this request's path and for what its query and body
 * have. `target` is the new rule's `host`.
 */
struct advice body_advise_rule(const struct rule *rule, const struct facts *facts,
                               const char *target, struct arena *arena);
