#include "rules/policy.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include <openssl/crypto.h>

#include "rules/packages/stock.h"
#include "rules/squid/config.h"

enum {
    SECOND = 1000,
    MINUTE = 60 * SECOND
};

const char *const TIMEOUT_NAMES[] = {
    [TIMEOUT_DNS] = "dns",         [TIMEOUT_CONNECT] = "connect",
    [TIMEOUT_REQUEST] = "request", [TIMEOUT_RESPONSE] = "response",
    [TIMEOUT_IDLE] = "idle",       [TIMEOUT_KEEPALIVE] = "keepalive",
    [TIMEOUT_DRAIN] = "drain",     [TIMEOUT_COUNT] = NULL,
};

const char *const LIMIT_NAMES[] = {
    "connections", "requests_per_second", "upload", "download", "memory", NULL};

/* The numbers of the rules under one key of the index, in order. */
struct shelf {
    uint32_t *numbers;
    size_t count;
};

struct policy *policy_new(void)
{
    struct policy *policy = memory_new(sizeof(*policy));

    policy->holders = 1;
    policy->pool = (struct range){.first = {.family = AF_INET, .bytes = {198, 18}}, .bits = 15};
    policy->timeouts[TIMEOUT_DNS] = 15 * SECOND;
    policy->timeouts[TIMEOUT_CONNECT] = 30 * SECOND;
    policy->timeouts[TIMEOUT_REQUEST] = 30 * SECOND;
    policy->timeouts[TIMEOUT_RESPONSE] = 15 * MINUTE; /* models think in silence */
    policy->timeouts[TIMEOUT_IDLE] = 60 * MINUTE;
    policy->timeouts[TIMEOUT_KEEPALIVE] = 5 * MINUTE;
    policy->timeouts[TIMEOUT_DRAIN] = 25 * SECOND; /* Kubernetes kills after 30 */
    return policy;
}

static struct policy *inherit(const struct policy *server)
{
    struct policy *policy = policy_new();

    policy->pool = server->pool;
    policy->inspects = policy->has_stocks = server->has_stocks;
    policy->inspect_all = server->inspect_all;
    policy->parent = server->parent;
    memcpy(policy->timeouts, server->timeouts, sizeof(policy->timeouts));
    memcpy(policy->limits, server->limits, sizeof(policy->limits));
    for (size_t i = 0; i < server->closed.count; i++)
        *ARENA_PUSH(&policy->arena, policy->closed.items, policy->closed.count) =
            server->closed.items[i];
    for (size_t i = 0; i < server->rule_count && server->rules[i].action == ACTION_DENY; i++)
        policy_add(policy, &server->rules[i]);
    return policy;
}

struct policy *policy_new_under(struct policy *server)
{
    struct policy *policy = inherit(server);

    policy->owner = server;
    policy->next_owned = server->next_owned;
    server->next_owned = policy;
    return policy;
}

struct policy *policy_new_upon(struct policy *server)
{
    struct policy *policy = inherit(server);

    policy->base = policy_hold(server);
    return policy;
}

/* Files the rule that is about to be added. */
static void shelve(struct policy *policy, struct table *index, const char *key)
{
    struct shelf *shelf = table_get(index, span_of(key));

    if (!shelf) {
        shelf = arena_new(&policy->arena, sizeof(*shelf));
        table_put(index, span_of(key), shelf);
    }
    *ARENA_PUSH(&policy->arena, shelf->numbers, shelf->count) = (uint32_t)policy->rule_count;
}

void policy_add(struct policy *policy, const struct rule *rule)
{
    const struct host_pattern *host = &rule->conditions[0].host;

    assert(rule->conditions[0].kind == IF_HOST && !rule->conditions[0].negated);
    if (host->match == HOST_EXACT || host->match == HOST_WITHIN)
        shelve(policy, &policy->by_name, host->name);
    if (host->match != HOST_EXACT)
        shelve(policy, &policy->by_suffix, host->name);
    policy->denies_addresses |= rule->action == ACTION_DENY && host->address.family;
    policy->inspects |= rule_needs_request(rule);
    *ARENA_PUSH(&policy->arena, policy->rules, policy->rule_count) = *rule;
}

void policy_warn(struct policy *policy, const char *place, const char *message)
{
    struct words *warnings = &policy->warnings;
    struct span warning = span_of(arena_format(&policy->arena, "%s: %s", place, message));

    /* A preset's rules all have one place. */
    if (!warnings->count || !span_same(warnings->items[warnings->count - 1], warning))
        *ARENA_PUSH(&policy->arena, warnings->items, warnings->count) = warning;
}

void policy_note(struct policy *policy, const char *message)
{
    *ARENA_PUSH(&policy->arena, policy->notes.items, policy->notes.count) =
        span_of(arena_text(&policy->arena, message));
}

struct policy *policy_hold(struct policy *policy)
{
    (policy->owner ? policy->owner : policy)->holders++;
    return policy;
}

static void free_with_owned(struct policy *policy)
{
    for (struct policy *next; policy; policy = next) {
        next = policy->next_owned;
        for (struct acl *acl = policy->squid ? policy->squid->acls : NULL; acl; acl = acl->next)
            table_free(&acl->domains, NULL);
        for (size_t i = 0; i < POLICY_STOCKS; i++)
            stock_free(policy->stocks[i]);
        table_free(&policy->by_name, NULL);
        table_free(&policy->by_suffix, NULL);
        arena_free(&policy->arena);
        free(policy);
    }
}

void policy_release(struct policy *policy)
{
    if (policy && policy->owner)
        policy = policy->owner;
    for (struct policy *base; policy && !--policy->holders; policy = base) {
        base = policy->base;
        free_with_owned(policy);
    }
}

const struct policy *policy_server(const struct policy *policy)
{
    return policy->owner ? policy->owner : policy->base;
}

bool policy_names_host(const struct policy *policy, const char *name)
{
    struct rule_walk walk;

    rule_walk_start(&walk, policy, name);
    for (const struct rule *rule; (rule = rule_walk_next(&walk));)
        if (rule->action == ACTION_ALLOW && rule->conditions[0].host.match != HOST_ANY)
            return true;
    return false;
}

const struct parent *policy_parent_for(const struct policy *policy, const struct host *host)
{
    const struct parent *parent = policy->parent;

    for (size_t i = 0; parent && i < parent->direct_count; i++)
        if (host_pattern_matches(&parent->direct[i], host->name))
            return NULL;
    return parent;
}

static bool may_come_from(const struct guest *guest, const struct address *source)
{
    return !guest->from.count || ranges_contain(&guest->from, source);
}

const struct guest *policy_guest(const struct policy *policy, const struct address *source,
                                 const char *login_sha256)
{
    for (size_t i = 0; i < policy->guest_count; i++) {
        const struct guest *guest = &policy->guests[i];
        bool has_login =
            !guest->login_sha256[0] ||
            (login_sha256[0] && CRYPTO_memcmp(guest->login_sha256, login_sha256, SHA256_TEXT) == 0);
        if (has_login && may_come_from(guest, source))
            return guest;
    }
    return NULL;
}

const struct guest *policy_guest_named(const struct policy *policy, const char *name)
{
    for (size_t i = 0; i < policy->guest_count; i++)
        if (strcmp(policy->guests[i].name, name) == 0)
            return &policy->guests[i];
    return NULL;
}

bool policy_takes_login(const struct policy *policy, const struct address *source)
{
    for (size_t i = 0; i < policy->guest_count; i++)
        if (policy->guests[i].login_sha256[0] && may_come_from(&policy->guests[i], source))
            return true;
    return false;
}

bool ranges_contain(const struct ranges *ranges, const struct address *address)
{
    for (size_t i = 0; i < ranges->count; i++)
        if (range_contains(&ranges->items[i], address))
            return true;
    return false;
}

const struct condition *rule_condition(const struct rule *rule, enum condition_kind kind)
{
    for (size_t i = 0; i < rule->condition_count; i++)
        if (rule->conditions[i].kind == kind && !rule->conditions[i].negated)
            return &rule->conditions[i];
    return NULL;
}

bool rule_needs_request(const struct rule *rule)
{
    for (size_t i = 0; i < rule->condition_count; i++)
        if (rule->conditions[i].kind >= IF_METHOD && rule->conditions[i].kind <= IF_GIT)
            return true;
    return false;
}

bool host_pattern_matches(const struct host_pattern *pattern, const char *name)
{
    struct span text = span_of(name);

    if (pattern->match == HOST_ANY)
        return true;
    if (span_is(text, pattern->name))
        return pattern->match != HOST_BELOW;
    return pattern->match != HOST_EXACT && span_ends(text, pattern->name) &&
           span_ends(span_first(text, text.length - strlen(pattern->name)), ".");
}

bool words_contain(const struct words *words, struct span word, bool ignore_case)
{
    for (size_t i = 0; i < words->count; i++)
        if ((ignore_case ? span_same_nocase : span_same)(words->items[i], word))
            return true;
    return false;
}

bool ports_contain(const struct ports *ports, uint16_t port)
{
    for (size_t i = 0; i < ports->count; i++)
        if (ports->items[i].first <= port && port <= ports->items[i].last)
            return true;
    return false;
}

void ports_add(struct ports *ports, struct arena *arena, uint16_t port)
{
    *ARENA_PUSH(arena, ports->items, ports->count) =
        (struct port_range){.first = port, .last = port};
}

bool port_range_parse(struct span text, bool takes_zero, struct port_range *range)
{
    struct span start;
    uint64_t first = 0, last = 0;
    bool is_range = span_cut(&text, '-', &start);
    bool is_sound = span_to_number(start, UINT16_MAX, &first) &&
                    span_to_number(is_range ? text : start, UINT16_MAX, &last);

    *range = (struct port_range){.first = (uint16_t)first, .last = (uint16_t)last};
    return is_sound && first <= last && (first || takes_zero);
}

static void add_lane(struct rule_walk *walk, const struct table *index, const char *key)
{
    const struct shelf *shelf = table_get(index, span_of(key));

    if (!shelf)
        return;
    assert(walk->lane_count < COUNT(walk->lanes));
    walk->lanes[walk->lane_count++] =
        (struct lane){.next = shelf->numbers, .end = shelf->numbers + shelf->count};
}

void rule_walk_start(struct rule_walk *walk, const struct policy *policy, const char *name)
{
    walk->policy = policy;
    walk->lane_count = 0;
    add_lane(walk, &policy->by_name, name);
    add_lane(walk, &policy->by_suffix, "");
    for (const char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.'))
        add_lane(walk, &policy->by_suffix, dot + 1);
}

void rule_walk_add_address(struct rule_walk *walk, const struct address *address)
{
    char text[ADDRESS_TEXT];

    add_lane(walk, &walk->policy->by_name, address_format(address, text));
}

void rule_walk_add_below(struct rule_walk *walk, const char *name)
{
    add_lane(walk, &walk->policy->by_suffix, name);
}

const struct rule *rule_walk_next(struct rule_walk *walk)
{
    uint32_t first = UINT32_MAX;

    for (const struct lane *lane = walk->lanes; lane < walk->lanes + walk->lane_count; lane++)
        if (lane->next < lane->end && *lane->next < first)
            first = *lane->next;
    for (struct lane *lane = walk->lanes; lane < walk->lanes + walk->lane_count; lane++)
        if (lane->next < lane->end && *lane->next == first)
            lane->next++;
    return first == UINT32_MAX ? NULL : &walk->policy->rules[first];
}
