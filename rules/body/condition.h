/* Tests a rule's condition on the body against the facts that were read from it. */
#pragma once

#include "rules/body/facts.h"
#include "rules/facts.h"

struct body_outcome {
    enum truth truth;    /* UNKNOWN if the body has yet to be read */
    const char *problem; /* why it is unreadable; it then matches a denial, and no allow rule */
    const struct body_item *item; /* the first that a denial matches, or an allow rule does not */
};

/* Whether a denial matches the item, or an allow rule does not. */
bool body_item_stops_request(const struct body_condition *condition, const struct body_item *item,
                             bool for_deny);
/* `body` may be NULL. */
struct body_outcome body_condition_test(const struct body_condition *condition,
                                        const struct body_facts *body, bool for_deny);
