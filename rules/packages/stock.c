#include "rules/packages/stock.h"

#include <fnmatch.h>
#include <string.h>

#include "base/date.h"

const struct stock *stock_of(const struct policy *policy, size_t index)
{
    const struct policy *server = policy_server(policy);

    return policy->stocks[index] ? policy->stocks[index] : server ? server->stocks[index] : NULL;
}

void stock_free(struct stock *stock)
{
    if (!stock || stock->borrows_rules)
        return;
    table_free(&stock->allow.by_name, NULL);
    table_free(&stock->deny.by_name, NULL);
    table_free(&stock->exempt.by_name, NULL);
    table_free(&stock->advisories.by_name, NULL);
    table_free(&stock->locks, NULL);
}

void package_rules_add(struct package_rules *rules, struct package_rule *rule)
{
    struct package_rule *first = table_get(&rules->by_name, span_of(rule->name));
    struct package_rule **place = strchr(rule->name, '*') ? &rules->globs
                                  : first                 ? &first->next
                                                          : NULL;

    if (place) {
        rule->next = *place;
        *place = rule;
    } else {
        table_put(&rules->by_name, span_of(rule->name), rule);
    }
}

bool stock_needs_dates(const struct stock *stock)
{
    return stock->min_age || (stock->above && stock->above->min_age);
}

bool stock_restricts(const struct stock *stock)
{
    for (; stock; stock = stock->above)
        if (stock->allow.is_given || stock->deny.is_given || stock->advisories.is_given ||
            stock->lock_source || stock->min_age)
            return true;
    return false;
}

/*
 * Without a version, a rule that closes must have every version, and one that opens needs only
 * some.
 */
static const struct package_rule *find_rule(const struct stock *stock,
                                            const struct package_rules *rules, const char *name,
                                            const char *version, bool closes)
{
    const struct package_rule *lists[] = {table_get(&rules->by_name, span_of(name)), rules->globs};

    for (size_t i = 0; i < COUNT(lists); i++)
        for (const struct package_rule *rule = lists[i]; rule; rule = rule->next)
            if ((!i || fnmatch(rule->name, name, FNM_NOESCAPE) == 0) &&
                (version
                     ? versions_contain(stock->ecosystem->versioning, &rule->range, version, closes)
                     : !closes || !rule->range.count))
                return rule;
    return NULL;
}

/* The next entry for this version, or without one for any. */
static const struct lock_entry *next_locked(const struct stock *stock,
                                            const struct lock_entry *entry, const char *version)
{
    while (entry && version &&
           stock->ecosystem->versioning->compare(entry->locked.version, version) != 0)
        entry = entry->next;
    return entry;
}

size_t stock_locked_digests(const struct stock *stock, const char *name, const char *version,
                            struct arena *arena, struct digest **digests)
{
    const struct lock_entry *entry = table_get(
        &stock->locks, span_of(ecosystem_normalize(stock->ecosystem, span_of(name), arena)));
    size_t count = 0;

    *digests = NULL;
    for (; (entry = next_locked(stock, entry, version)); entry = entry->next)
        *ARENA_PUSH(arena, *digests, count) = entry->locked.digest;
    return count;
}

static bool is_listed(const struct stock *stock, const char *name, const char *version)
{
    return (!stock->allow.is_given && !stock->lock_source) ||
           find_rule(stock, &stock->allow, name, version, false) ||
           next_locked(stock, table_get(&stock->locks, span_of(name)), version);
}

static struct ruling judge_name(const struct stock *own, const char *name, const char *version,
                                struct arena *arena)
{
    const char *key = own->ecosystem->name;

    for (const struct stock *stock = own; stock; stock = stock->above) {
        const struct package_rule *rule = find_rule(stock, &stock->deny, name, version, true);
        if (rule)
            return (struct ruling){
                .subject = NULL,
                .why = arena_format(arena, "the rule %s (%s) denies it", rule->text, rule->source),
                .fix = "remove or narrow that rule",
                .source = rule->source,
                .is_by_name = !rule->range.count};
        if ((rule = find_rule(stock, &stock->advisories, name, version, true)))
            return (struct ruling){
                .subject = NULL,
                .why = arena_format(arena, "the advisory %s affects it", rule->text),
                .fix = "take that record out of the folder of advisories",
                .source = rule->source,
                .is_by_name = !rule->range.count};
    }
    if (is_listed(own, name, version))
        return (struct ruling){0};
    if (own->lock_source)
        return (struct ruling){
            .subject = NULL,
            .why = arena_format(arena, "it is not in the lockfile (%s)", own->lock_source),
            .fix = arena_format(arena, "lock it, or add it to packages.%s.allow", key),
            .source = own->lock_source,
            .is_by_name = !is_listed(own, name, NULL)};
    return (struct ruling){
        .subject = NULL,
        .why = arena_format(arena, "packages.%s.allow (%s) does not have it", key, own->source),
        .fix = "add it there",
        .source = own->source,
        .is_by_name = !is_listed(own, name, NULL)};
}

static struct ruling judge_age(const struct stock *stock, const char *name, const char *version,
                               const char *date, int64_t now, struct arena *arena)
{
    const char *key = stock->ecosystem->name;
    int64_t published = 0;
    char texts[2][DATE_TEXT];

    if (!stock->min_age || find_rule(stock, &stock->exempt, name, version, false))
        return (struct ruling){0};
    if (!date_parse(span_of(date), false, &published) || published <= 0)
        return stock->takes_unknown_age
                   ? (struct ruling){0}
                   : (struct ruling){
                         .subject = NULL,
                         .why = arena_format(arena,
                                             "the registry does not say when it was published, and "
                                             "min_age is %s (%s)",
                                             stock->min_age_text, stock->source),
                         .fix = arena_format(arena, "set packages.%s.unknown_age to allow", key),
                         .source = stock->source};
    if (published + (int64_t)stock->min_age <= now)
        return (struct ruling){0};
    return (struct ruling){
        .subject = NULL,
        .why = arena_format(
            arena, "it was published at %s and min_age is %s (%s), so it becomes eligible at %s",
            date_format(published, texts[0]), stock->min_age_text, stock->source,
            date_format(published + (int64_t)stock->min_age, texts[1])),
        .fix = arena_format(arena, "add it to packages.%s.exempt", key),
        .source = stock->source};
}

/* If the catalog's digest is of another kind than the lockfile's, it is the file that will tell. */
static bool is_another_file(const struct stock *stock, const char *name, const char *version,
                            const struct digest *digest)
{
    bool is_comparable = false;

    for (const struct lock_entry *entry = table_get(&stock->locks, span_of(name));
         (entry = next_locked(stock, entry, version)); entry = entry->next) {
        if (digest_equal(&entry->locked.digest, digest))
            return false;
        is_comparable |= entry->locked.digest.length == digest->length;
    }
    return is_comparable;
}

static struct ruling name_subject(struct ruling ruling, const struct stock *stock, const char *name,
                                  const char *version, struct arena *arena)
{
    if (ruling.why)
        ruling.subject = arena_format(arena, "the %s package %s%s%s", stock->ecosystem->name, name,
                                      version ? " " : "", version ? version : "");
    return ruling;
}

struct ruling stock_judge_release(const struct stock *own, const char *spelled, const char *version,
                                  const struct release *release, int64_t now, struct arena *arena)
{
    char name[2 * VERSION_MAX_TEXT + 2] = "";

    memcpy(name, spelled, strnlen(spelled, sizeof(name) - 1));
    if (own->ecosystem->normalize)
        own->ecosystem->normalize(name);
    struct ruling ruling = judge_name(own, name, version, arena);
    if (!ruling.why && !release && stock_restricts(own))
        ruling = (struct ruling){.subject = NULL,
                                 .why = "the registry's index does not list this file",
                                 .fix = "ask for one that it lists",
                                 .source = own->source};
    if (!ruling.why && release && is_another_file(own, name, version, &release->digest))
        ruling = (struct ruling){
            .subject = NULL,
            .why = arena_format(arena, "the lockfile (%s) does not have this file's hash",
                                own->lock_source),
            .fix = "lock it anew",
            .source = own->lock_source};
    for (const struct stock *stock = own; stock && release && !ruling.why; stock = stock->above)
        ruling = judge_age(stock, name, version, release->date, now, arena);
    return name_subject(ruling, own, spelled, version, arena);
}

static bool is_below_listed(const struct stock *stock, struct span name, struct arena *arena)
{
    for (span_take_last(&name, '/'); name.length; span_take_last(&name, '/'))
        if (is_listed(stock, arena_span(arena, name), NULL))
            return true;
    return false;
}

bool stock_denies_route(const struct claim *claim, struct arena *arena)
{
    const struct route *route = &claim->route;

    if (!route->name)
        return false;
    const char *name = ecosystem_normalize(claim->judge->ecosystem, span_of(route->name), arena);
    for (const struct stock *stock = claim->judge; stock; stock = stock->above)
        if (find_rule(stock, &stock->deny, name, route->version, true) ||
            find_rule(stock, &stock->advisories, name, route->version, true))
            return true;
    return false;
}

struct ruling stock_judge_request(const struct claim *claim, struct span method,
                                  struct arena *arena)
{
    const struct stock *stock = claim->judge;
    const struct route *route = &claim->route;
    bool has_login =
        claim->registry->is_mirrored && claim->stock->mirror && claim->stock->mirror->authorization;

    if (!span_is(method, "GET") && !span_is(method, "HEAD") &&
        !(route->takes_post && span_is(method, "POST")))
        return (struct ruling){.subject = NULL,
                               .why = "a registry may only be read, so publishing is refused",
                               .fix = "publish from outside the sandbox",
                               .source = stock->source};
    if (claim->hazard)
        return (struct ruling){.subject = NULL,
                               .why = claim->hazard,
                               .fix = "ask for a package by its usual path",
                               .source = stock->source};
    if (!route->kind && (has_login || stock_restricts(stock)))
        return (struct ruling){
            .subject = NULL,
            .why = arena_format(arena, "it is not a path of the %s registry that postern can judge",
                                stock->ecosystem->name),
            .fix = "ask for a package by its usual path",
            .source = stock->source};
    if (!route->name)
        return (struct ruling){0};
    const char *name = ecosystem_normalize(stock->ecosystem, span_of(route->name), arena);
    struct ruling ruling = judge_name(stock, name, route->version, arena);
    ruling.is_probe = ruling.why && stock->ecosystem->probes_longer_names && !route->version &&
                      !is_listed(stock, name, NULL) && is_below_listed(stock, span_of(name), arena);
    return name_subject(ruling, stock, route->name, route->version, arena);
}
