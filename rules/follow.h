/* The `follow` key: which redirects postern follows itself, so that their targets can stay closed.
 */
#pragma once

#include "rules/facts.h"
#include "rules/policy.h"

/*
 * The next allow rule that has `follow` and matches the request, or NULL. Start the iterator with
 * the request's host. Each such rule counts, whichever rule has allowed the request.
 */
const struct rule *follow_next_rule(struct rule_iterator *iterator, const struct facts *asked);
/* The first rule whose `follow` names the host other than as "*", or NULL. */
const struct rule *follow_find_rule_listing(const struct policy *policy, const struct host *host);
/* Whether any allow rule that has `follow` matches the request. */
bool follow_applies(const struct policy *policy, const struct facts *asked);
/*
 * The entry of `follow` under which postern fetches `target` for the request, as the implicit allow
 * rule of a sub-request. NULL if the redirect is for the client to follow.
 */
const struct rule *follow_find_entry(const struct policy *policy, const struct facts *asked,
                                     const struct url *target);
