/*
 * Allow rules add up, so one without conditions on the query or the body can be a way round one
 * with them. This finds such pairs, for the advice and for the loader's warnings.
 */
#pragma once

#include "rules/facts.h"
#include "rules/policy.h"

/* A rule that could be advised for a request, for its host and port. */
struct advised_rule {
    struct span path; /* exact; or a directory and two asterisks; or empty for the whole host */
    bool is_for_push; /* it has `git: push`, in place of the request's method */
};

/*
 * The first allow rule with such conditions for the request's host and port, where 80 and 443 count
 * as one. If `advised` is not NULL, only a rule that it could get round. NULL if there is none.
 */
const struct rule *evasion_find_rule(const struct policy *policy, const struct facts *facts,
                                     const struct advised_rule *advised);
/* The first allow rule for the host and port that reads bodies in this format alone, or NULL. */
const struct rule *evasion_find_format(const struct policy *policy, const struct url *url,
                                       enum body_format format);
/* Whether `wide` allows the methods and paths that `rule` is for. Hosts and ports are not compared.
 */
bool evasion_covers_requests(const struct rule *wide, const struct rule *rule);
