#include "rules/body/condition.h"

#include "rules/glob.h"
#include "rules/path.h"

static const char NOT_READ[] = "it was not read for this rule, which may be new";

static bool is_listed(const struct body_condition *condition, const struct body_item *item,
                      bool for_deny)
{
    const struct string_list *globs = &condition->names[item->kind];

    if (item->kind != ITEM_REF_UPDATE && item->kind != ITEM_REF_DELETE)
        return globs_match(globs, span_of(item->name), for_deny);
    for (size_t i = 0; i < globs->count; i++)
        if (path_matches(globs->items[i], span_of(item->name), for_deny))
            return true;
    return false;
}

bool body_item_stops_request(const struct body_condition *condition, const struct body_item *item,
                             bool for_deny)
{
    if (item->kind != ITEM_JSON_VALUE)
        return for_deny
                   ? is_listed(condition, item, true)
                   : !ITEM_KINDS[item->kind].always_passes && !is_listed(condition, item, false);
    for (size_t i = 0; i < condition->test_count; i++)
        if (span_is(span_of(condition->tests[i].digest), item->test))
            return true;
    return false;
}

/* Returns the first item that stops the request, or NULL. */
static const struct body_item *find_item(const struct body_condition *condition,
                                         const struct body_reading *reading, bool for_deny)
{
    struct kept_result *kept = reading->kept_results && condition->serial
                                   ? &reading->kept_results[condition->serial % BODY_KEPT_RESULTS]
                                   : NULL;
    const struct body_item *item = NULL;

    if (kept && kept->serial == condition->serial && kept->for_deny == for_deny)
        return kept->item;
    for (size_t i = 0; !item && i < reading->count; i++)
        if (body_item_stops_request(condition, &reading->items[i], for_deny))
            item = &reading->items[i];
    if (kept)
        *kept =
            (struct kept_result){.serial = condition->serial, .for_deny = for_deny, .item = item};
    return item;
}

static const char *find_problem(const struct body_condition *condition,
                                const struct body_facts *body)
{
    const struct body_reading *reading = &body->readings[condition->format];

    if (reading->problem || !reading->was_read)
        return reading->problem ? reading->problem : NOT_READ;
    for (size_t i = 0; i < condition->test_count; i++)
        if (!string_list_contains(&body->json_tests, span_of(condition->tests[i].digest), false))
            return NOT_READ;
    return NULL;
}

struct body_outcome body_condition_test(const struct body_condition *condition,
                                        const struct body_facts *body, bool for_deny)
{
    if (!body || body->readings[condition->format].is_unknown)
        return (struct body_outcome){.truth = UNKNOWN};
    const struct body_reading *reading = &body->readings[condition->format];
    const char *problem = find_problem(condition, body);

    if (problem)
        return (struct body_outcome){.truth = for_deny ? YES : NO, .problem = problem};
    const struct body_item *item = find_item(condition, reading, for_deny);
    if (item)
        return (struct body_outcome){.truth = for_deny ? YES : NO,
                                     .problem = item->problem,
                                     .item = item->problem ? NULL : item};
    return (struct body_outcome){.truth = !for_deny && reading->applies ? YES : NO};
}
