/*
 * Which SRV, TXT and MX queries are looked up. Such a look-up reaches the domain's name server
 * with no request to judge, so the sandbox must not choose the name: a rule has to spell it out.
 * For SRV, a service from a fixed list may stand before that name.
 */
#pragma once

#include "base/memory.h"
#include "proxy/dns/message.h"
#include "rules/evaluate.h"

/* False for the other types, and for the queries that common clients make just in case. */
bool record_rules_apply(const struct policy *policy, const struct dns_query *query);
/* ANSWER_ALLOW or ANSWER_DENY. The decision's texts are in `arena`. */
struct decision record_rules_decide(const struct policy *policy, const struct dns_query *query,
                                    struct arena *arena);
