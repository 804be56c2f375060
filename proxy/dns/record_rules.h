/*
 * Decides which SRV, TXT and MX queries are looked up. Such a lookup reaches the domain's name
 * server without any request that could be checked, so the sandbox must not choose the name: a rule
 * has to spell it out. For SRV, a service from a fixed list may precede that name.
 */
#pragma once

#include "base/memory.h"
#include "proxy/dns/message.h"
#include "rules/evaluate.h"

/* False for other types, and for the optional queries that common clients make. */
bool record_rules_apply(const struct policy *policy, const struct dns_query *query);
/* ANSWER_ALLOW or ANSWER_DENY. The decision's texts are in `arena`. */
struct decision record_rules_decide(const struct policy *policy, const struct dns_query *query,
                                    struct arena *arena);
