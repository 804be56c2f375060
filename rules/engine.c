#include "rules/engine.h"

#include <string.h>

#include "rules/packages/stock.h"
#include "rules/path.h"
#include "rules/secret.h"
#include "rules/special.h"
#include "rules/squid/config.h"

/* One call of engine_decide(). */
struct inquiry {
    const struct policy *policy;
    const struct facts *facts;
    struct address embedded; /* in the facts' address; the family is 0 if there is none */

    /* The path is read only when a rule asks for it, and the rules are run for each reading. */
    struct arena arena;
    struct readings readings;
    size_t reading;
    bool path_was_read;
    const char *path_hazard;

    enum barrier barrier; /* from the last test of an address */
    struct acl_query query;
};

static enum barrier barrier_to(const struct inquiry *inquiry, const struct address *address,
                               bool named, bool allow_private)
{
    const struct facts *facts = inquiry->facts;
    enum address_class class = special_class(address);

    if (ranges_contain(&inquiry->policy->closed, address))
        return BARRIER_DENIED;
    if (machine_has_listener(facts->machine,
                             &(struct endpoint){.address = *address, .port = facts->url->port}))
        return BARRIER_LISTENER;
    if (named)
        return BARRIER_NONE;
    if (class == ADDRESS_METADATA)
        return BARRIER_METADATA;
    if (address_is_unspecified(address)) /* what DNS blocklists answer, and it leads to loopback */
        return BARRIER_RESERVED;
    if (machine_has_address(facts->machine, address))
        return allow_private && !facts->machine->unknown ? BARRIER_NONE : BARRIER_MACHINE;
    if (class == ADDRESS_PUBLIC || (class == ADDRESS_PRIVATE && allow_private) ||
        ranges_contain(&inquiry->policy->opened, address))
        return BARRIER_NONE;
    return BARRIER_NOT_PUBLIC;
}

static bool address_is_open(struct inquiry *inquiry, const struct rule *rule, bool allow_private)
{
    const struct address *address = inquiry->facts->address;
    bool named = address_equal(&rule->conditions[0].host.address, address);
    enum barrier outer = barrier_to(inquiry, address, named, allow_private);
    enum barrier inner = inquiry->embedded.family
                             ? barrier_to(inquiry, &inquiry->embedded, named, allow_private)
                             : BARRIER_NONE;

    inquiry->barrier = inner > outer ? inner : outer;
    return inquiry->barrier == BARRIER_NONE;
}

static bool host_matches(const struct inquiry *inquiry, const struct host_pattern *pattern,
                         bool loosely)
{
    const struct address *address = inquiry->facts->address;

    if (host_pattern_matches(pattern, inquiry->facts->url->host.name))
        return true;
    /* Denying an address denies it under any name. */
    return loosely && address && pattern->address.family &&
           (address_equal(&pattern->address, address) ||
            address_equal(&pattern->address, &inquiry->embedded));
}

static struct span current_path(struct inquiry *inquiry)
{
    if (!inquiry->path_was_read) {
        inquiry->path_was_read = true;
        inquiry->path_hazard =
            path_read(inquiry->facts->url->path, &inquiry->arena, &inquiry->readings);
    }
    return inquiry->path_hazard ? span_of("") : inquiry->readings.paths[inquiry->reading];
}

static bool any_path_matches(struct span path, const struct words *patterns, bool loosely)
{
    for (size_t i = 0; i < patterns->count; i++)
        if (loosely ? path_matches_loosely(patterns->items[i], path)
                    : path_matches(patterns->items[i], path, false))
            return true;
    return false;
}

/* One of the two requests of git's smart HTTP protocol for a service. */
static bool asks_git_service(struct inquiry *inquiry, const char *service, bool loosely)
{
    struct span method = inquiry->facts->method;
    struct span query = inquiry->facts->url->query;
    struct span path = current_path(inquiry);

    if (loosely)
        return span_contains_nocase(path, service) ||
               (span_contains_nocase(path, "/info/refs") &&
                (span_contains_nocase(query, service) || span_contains(query, "%")));
    if (span_is(method, "GET"))
        return span_ends(path, "/info/refs") && span_starts(query, "?service=") &&
               span_is(span_after(query, strlen("?service=")), service);
    return span_is(method, "POST") && !query.length && span_ends(path, service) &&
           span_ends(span_first(path, path.length - strlen(service)), "/");
}

static bool git_matches(struct inquiry *inquiry, enum git_access access, bool loosely)
{
    if (access == GIT_PUSH && asks_git_service(inquiry, "git-receive-pack", loosely))
        return true;
    /* Allowing a push allows a fetch too, but denying one does not deny it. */
    return (access == GIT_FETCH || !loosely) &&
           asks_git_service(inquiry, "git-upload-pack", loosely);
}

/* The fact that a condition lacks, or ANSWER_ALLOW if it has them all. */
static enum answer missing_fact(const struct facts *facts, enum condition_kind kind)
{
    switch (kind) {
    case IF_HOST:
    case IF_ACLS:
        break;
    case IF_PORT:
    case IF_SCHEME:
        return facts->url->scheme ? ANSWER_ALLOW : ANSWER_NEED_CONNECTION;
    case IF_METHOD:
    case IF_PATH:
    case IF_GIT:
        return facts->method.length ? ANSWER_ALLOW : ANSWER_NEED_REQUEST;
    case IF_ADDRESS_OPEN:
        return facts->address ? ANSWER_ALLOW : ANSWER_NEED_ADDRESS;
    }
    return ANSWER_ALLOW;
}

static bool holds(struct inquiry *inquiry, const struct rule *rule,
                  const struct condition *condition)
{
    const struct facts *facts = inquiry->facts;
    /* Where a match closes something, spellings that an origin may treat alike all match. */
    bool loosely = (rule->action == ACTION_DENY) != condition->negated;

    switch (condition->kind) {
    case IF_HOST:
        return host_matches(inquiry, &condition->host, loosely);
    case IF_PORT:
        return ports_contain(&condition->ports, facts->url->port);
    case IF_SCHEME:
        return condition->schemes & facts->url->scheme;
    case IF_METHOD:
        return words_contain(&condition->words, facts->method, loosely);
    case IF_PATH:
        return any_path_matches(current_path(inquiry), &condition->words, loosely);
    case IF_GIT:
        return git_matches(inquiry, condition->git, loosely);
    case IF_ADDRESS_OPEN:
        return address_is_open(inquiry, rule, condition->allow_private);
    case IF_ACLS:
        break;
    }
    return false;
}

static enum answer more_pressing(enum answer a, enum answer b)
{
    return a > b ? a : b;
}

/* Keeps the allow rule that came closest, so that the denial can be explained. */
static void note_miss(const struct inquiry *inquiry, struct decision *decision,
                      const struct rule *rule, enum condition_kind failed)
{
    if (rule->action == ACTION_DENY || failed <= decision->nearest_failed)
        return;
    decision->nearest = rule;
    decision->nearest_failed = failed;
    if (failed == IF_ADDRESS_OPEN)
        decision->barrier = inquiry->barrier;
}

static enum truth test_acls(struct inquiry *inquiry, const struct rule *rule, enum answer *need)
{
    enum truth truth =
        acl_test_line(rule->conditions[1].acls, &inquiry->query, rule->action == ACTION_DENY);

    if (truth == UNKNOWN)
        *need = ANSWER_NEED_ADDRESS;
    return truth;
}

/* If the result is UNKNOWN, `*need` is raised to the fact that is missing. */
static enum truth test_rule(struct inquiry *inquiry, const struct rule *rule,
                            struct decision *decision, enum answer *need)
{
    enum answer missing = ANSWER_ALLOW;

    if (rule->is_squids)
        return test_acls(inquiry, rule, need);
    for (size_t i = 0; i < rule->condition_count; i++) {
        const struct condition *condition = &rule->conditions[i];
        enum answer fact = missing_fact(inquiry->facts, condition->kind);
        decision->has_request_rules |= condition->kind > IF_PORT && rule_needs_request(rule);
        missing = more_pressing(missing, fact);
        if (fact == ANSWER_ALLOW && holds(inquiry, rule, condition) == condition->negated) {
            note_miss(inquiry, decision, rule, condition->kind);
            return NO;
        }
    }
    *need = more_pressing(*need, missing);
    return missing == ANSWER_ALLOW ? YES : UNKNOWN;
}

static void start_walk(const struct inquiry *inquiry, struct rule_walk *walk)
{
    rule_walk_start(walk, inquiry->policy, inquiry->facts->url->host.name);
    if (!inquiry->policy->denies_addresses || !inquiry->facts->address)
        return;
    rule_walk_add_address(walk, inquiry->facts->address);
    if (inquiry->embedded.family)
        rule_walk_add_address(walk, &inquiry->embedded);
}

/* Denials come first, so a stand-in takes over at the first rule that is not one. */
static const struct rule *next_rule(const struct inquiry *inquiry, struct rule_walk *walk,
                                    const struct rule *last)
{
    const struct rule *stand_in = inquiry->facts->stand_in, *rule = rule_walk_next(walk);

    if (!stand_in || (rule && rule->action == ACTION_DENY))
        return rule;
    return last == stand_in ? NULL : stand_in;
}

static enum reason reason_for(enum barrier barrier)
{
    switch (barrier) {
    case BARRIER_NONE:
        return REASON_NO_RULE;
    case BARRIER_DENIED:
        return REASON_DENIED_ADDRESS;
    case BARRIER_LISTENER:
        return REASON_OWN_LISTENER;
    default:
        return REASON_PRIVATE_ADDRESS;
    }
}

/*
 * First match wins. A denial that cannot be tested yet matters only if something after it could
 * allow: that way, no fact is gathered for a request that is denied whatever the fact is.
 */
static struct decision run_rules(struct inquiry *inquiry)
{
    struct decision decision = {.answer = ANSWER_DENY};
    enum answer need = ANSWER_ALLOW;
    const struct rule *untested = NULL;
    struct rule_walk walk;

    start_walk(inquiry, &walk);
    while ((decision.rule = next_rule(inquiry, &walk, decision.rule))) {
        enum truth truth = test_rule(inquiry, decision.rule, &decision, &need);
        if (need == ANSWER_NEED_REQUEST && !untested)
            untested = decision.rule;
        /* A raw connection has no request, so a denial that needs one can never be ruled out. */
        if (truth != NO && decision.rule->action != ACTION_DENY && untested &&
            inquiry->facts->url->scheme == SCHEME_TCP)
            return (struct decision){.reason = REASON_DENY_RULE, .rule = untested};
        if (truth == YES && decision.rule->action == ACTION_DENY) {
            decision.reason = REASON_DENY_RULE;
            return decision;
        }
        if (truth != NO && decision.rule->action != ACTION_DENY) {
            decision.answer = need;
            decision.reason =
                decision.rule->action == ACTION_OBSERVE ? REASON_NO_RULE : REASON_NONE;
            return decision;
        }
    }
    decision.reason = reason_for(decision.barrier);
    return decision;
}

/* A path passes only if it passes under every reading. */
static struct decision run_for_each_reading(struct inquiry *inquiry)
{
    struct decision decision = run_rules(inquiry);

    if (inquiry->path_hazard)
        return (struct decision){.reason = REASON_AMBIGUOUS_PATH, .detail = inquiry->path_hazard};
    while (decision.answer != ANSWER_DENY && ++inquiry->reading < inquiry->readings.count) {
        struct decision other = run_rules(inquiry);
        if (other.answer == ANSWER_DENY && other.reason == REASON_NO_RULE)
            return (struct decision){
                .reason = REASON_AMBIGUOUS_PATH,
                .detail = "no rule allows it once escapes, doubled slashes or parameters are gone"};
        if (other.answer == ANSWER_DENY || other.answer > decision.answer ||
            (other.answer == decision.answer && other.reason))
            decision = other;
    }
    return decision;
}

static bool leads_to_listener(const struct inquiry *inquiry)
{
    const struct facts *facts = inquiry->facts;

    return facts->address &&
           (machine_has_listener(facts->machine, &(struct endpoint){.address = *facts->address,
                                                                    .port = facts->url->port}) ||
            (inquiry->embedded.family &&
             machine_has_listener(facts->machine, &(struct endpoint){.address = inquiry->embedded,
                                                                     .port = facts->url->port})));
}

/*
 * To Squid, a name is in a range if any of its addresses is. Each address must then pass by itself
 * too.
 */
static struct decision run_as_squid(struct inquiry *inquiry)
{
    const struct facts *facts = inquiry->facts;

    inquiry->query =
        (struct acl_query){.facts = facts, .any_address = facts->more.address_count > 1};
    struct decision decision = run_rules(inquiry);
    if (decision.answer != ANSWER_DENY && inquiry->query.any_address) {
        inquiry->query.any_address = false;
        decision = run_rules(inquiry);
    }
    if (decision.answer == ANSWER_DENY)
        return decision;
    if (decision.answer == ANSWER_ALLOW)
        squid_refine(inquiry->policy->squid, &inquiry->query, &decision);
    if (inquiry->query.has_read_path)
        current_path(inquiry);
    if (inquiry->path_hazard)
        return (struct decision){.reason = REASON_AMBIGUOUS_PATH, .detail = inquiry->path_hazard};
    return decision.answer == ANSWER_ALLOW && !decision.parent && leads_to_listener(inquiry)
               ? (struct decision){.reason = REASON_OWN_LISTENER}
               : decision;
}

bool engine_is_own_page(const struct policy *policy, const struct url *url)
{
    return !policy->squid && url->scheme == SCHEME_HTTP && url->port == 80 &&
           strcmp(url->host.name, OWN_HOST) == 0;
}

/* No rule applies to it. A page is answered before the gate, so nothing of that name passes. */
static struct decision decide_own_host(const struct policy *policy, const struct facts *facts)
{
    if (!facts->url->scheme)
        return (struct decision){.answer = ANSWER_NEED_CONNECTION};
    if (engine_is_own_page(policy, facts->url) && !facts->method.length)
        return (struct decision){.answer = ANSWER_NEED_REQUEST};
    return (struct decision){.reason = REASON_OWN_LISTENER,
                             .detail = "it is postern's own name",
                             .fix = "ask for http://" OWN_HOST "/"};
}

struct decision engine_decide(const struct policy *policy, const struct facts *facts)
{
    struct inquiry inquiry = {.policy = policy, .facts = facts};

    if (!policy->squid && strcmp(facts->url->host.name, OWN_HOST) == 0)
        return decide_own_host(policy, facts);
    if (facts->address)
        special_embedded(facts->address, &inquiry.embedded);
    struct decision decision =
        policy->squid ? run_as_squid(&inquiry) : run_for_each_reading(&inquiry);
    decision.is_squids = policy->squid;
    arena_free(&inquiry.arena);

    if (decision.answer == ANSWER_DENY || facts->method.length || !facts->url->scheme)
        return decision;
    /* However widely a registry's host is allowed, its requests must be read. */
    if (facts->url->scheme == SCHEME_TCP)
        return stocks_have_origin(policy, facts->url)
                   ? (struct decision){.reason = REASON_NOT_HTTP, .has_request_rules = true}
                   : decision;
    if (stocks_have_host(policy, facts->url) ||
        (facts->url->scheme == SCHEME_HTTPS &&
         (policy->inspect_all || secrets_have_host(policy, &facts->url->host))))
        decision.answer = ANSWER_NEED_REQUEST;
    return decision;
}
