/* The decision. It is asked as facts arrive, and answers, or says which fact it still needs. */
#pragma once

#include "base/reason.h"
#include "rules/facts.h"
#include "rules/policy.h"

/* When several facts are missing, the later one here is asked for first. */
enum answer {
    ANSWER_DENY,
    ANSWER_ALLOW,
    ANSWER_NEED_ADDRESS,
    ANSWER_NEED_REQUEST,
    ANSWER_NEED_CONNECTION, /* the scheme and the port */
};

/* What keeps an address closed to a rule. */
enum address_block {
    ADDRESS_BLOCK_NONE,
    ADDRESS_BLOCK_NOT_PUBLIC,
    ADDRESS_BLOCK_LOCAL,
    ADDRESS_BLOCK_RESERVED, /* this and the next open only to a rule that names the address */
    ADDRESS_BLOCK_METADATA,
    ADDRESS_BLOCK_DENIED,
    ADDRESS_BLOCK_LISTENER,
};

struct decision {
    enum answer answer;
    enum reason reason;          /* set for a denial, and for what only observe mode passes */
    const struct rule *rule;     /* the one that decided or may yet allow; NULL if none matched */
    const struct parent *parent; /* under squid.conf, the cache_peer that it goes to; or NULL */

    /* The override headers whose reading of the request decided; NULL for the request line's. */
    const struct override *method_override, *path_override;

    /* For explanations. */
    const char *detail;
    const char *subject, *fix; /* in place of the usual words, or NULL; a fix needs `detail` */
    bool is_from_squid;
    enum address_block block;
    const struct rule *nearest; /* an allow rule for this host that failed on something else */
    enum condition_kind nearest_failed;
    bool has_request_rules; /* on this host and port, so that a tcp:// rule would be an error */
};

/* Applies the policy's list of rules and nothing else. Callers want rules/evaluate.h. */
struct decision engine_run(const struct policy *policy, const struct facts *facts);

enum verdict decision_verdict(const struct decision *decision);
/* From the strictest down: a denial, a missing fact, what only observe mode passes, an allow. */
bool decision_is_stricter(const struct decision *a, const struct decision *b);

/* Old names of evaluate_rules() and evaluate_is_status_page(). */
struct decision engine_decide(const struct policy *policy, const struct facts *facts);
bool engine_is_own_page(const struct policy *policy, const struct url *url);
