/* A sandbox's policy as the sandbox may know it: no values of secrets, and nothing of others. */
#include "proxy/pages/pages.h"
#include "rules/packages/stock.h"
#include "rules/secret.h"

enum {
    MAX_SHOWN = 1000 /* rules of each kind */
};

static const char *spell_host(const struct host_pattern *pattern, struct arena *arena)
{
    static const char *const openings[] = {
        [HOST_ANY] = "*", [HOST_EXACT] = "", [HOST_BELOW] = "*.", [HOST_WITHIN] = "."};

    return arena_format(arena, "%s%s", openings[pattern->match], pattern->name);
}

static void write_words(struct sheet *sheet, const char *key, const struct words *words)
{
    sheet_begin_words(sheet, key);
    for (size_t i = 0; i < words->count && i < MAX_SHOWN; i++)
        sheet_add_word(sheet, words->items[i]);
}

static void write_ports(struct sheet *sheet, const struct ports *ports, struct arena *arena)
{
    sheet_begin_words(sheet, "ports");
    for (const struct port_range *range = ports->items; range < ports->items + ports->count;
         range++)
        sheet_add_word(sheet,
                       span_of(range->first == range->last
                                   ? arena_format(arena, "%u", range->first)
                                   : arena_format(arena, "%u-%u", range->first, range->last)));
}

static void write_rule(struct sheet *sheet, const struct rule *rule, struct arena *arena)
{
    sheet_begin_item(sheet);
    for (const struct condition *part = rule->conditions;
         part < rule->conditions + rule->condition_count; part++) {
        if (part->kind == IF_HOST)
            sheet_add_text(sheet, "host", spell_host(&part->host, arena));
        if (part->kind == IF_PORT)
            write_ports(sheet, &part->ports, arena);
        if (part->kind == IF_SCHEME && part->schemes != (SCHEME_HTTP | SCHEME_HTTPS))
            sheet_add_text(sheet, "scheme", scheme_name(part->schemes));
        if (part->kind == IF_METHOD || part->kind == IF_PATH)
            write_words(sheet,
                        part->kind == IF_METHOD ? "methods"
                        : part->negated         ? "except_paths"
                                                : "paths",
                        &part->words);
        if (part->kind == IF_GIT)
            sheet_add_text(sheet, "git", part->git == GIT_PUSH ? "push" : "fetch");
    }
    if (rule->action == ACTION_ALLOW && !rule_condition(rule, IF_SCHEME))
        sheet_add_text(sheet, "scheme", scheme_name(SCHEME_TCP));
}

static void write_rules(struct sheet *sheet, const struct policy *policy, enum action action,
                        struct arena *arena)
{
    size_t count = 0;

    sheet_begin_list(sheet, action == ACTION_ALLOW ? "allow" : "deny");
    for (size_t i = 0; i < policy->rule_count; i++) {
        const struct rule *rule = &policy->rules[i];
        if (rule->action == action && count++ < MAX_SHOWN)
            write_rule(sheet, rule, arena);
    }
    if (count > MAX_SHOWN) {
        sheet_begin_item(sheet);
        sheet_add_number(sheet, "more", count - MAX_SHOWN);
    }
}

static void write_stock(struct sheet *sheet, const struct stock *stock)
{
    sheet_begin_item(sheet);
    sheet_add_text(sheet, "ecosystem", stock->ecosystem->name);
    sheet_add_text(sheet, "min_age", stock->min_age_text);
    sheet_add_text(sheet, "lock", stock->lock_source);
    if (stock->allow.is_given)
        write_words(sheet, "allow", &stock->allow.texts);
    if (stock->deny.is_given)
        write_words(sheet, "deny", &stock->deny.texts);
    if (stock->exempt.is_given)
        write_words(sheet, "exempt", &stock->exempt.texts);
}

static void write_secrets(struct sheet *sheet, const struct sandbox *sandbox, struct arena *arena)
{
    const struct policy *policy = sandbox->policy;

    sheet_begin_list(sheet, "secrets");
    for (size_t i = 0; i < policy->secret_count; i++) {
        const struct secret *secret = &policy->secrets[i];
        sheet_begin_item(sheet);
        sheet_add_text(sheet, "name", secret->name);
        sheet_add_text(sheet, "placeholder",
                       sandbox_placeholder(sandbox, secret, (char[PLACEHOLDER_TEXT]){0}));
        sheet_begin_words(sheet, "hosts");
        for (size_t j = 0; j < secret->host_count; j++)
            sheet_add_word(sheet, span_of(spell_host(&secret->hosts[j], arena)));
    }
}

static void write_limits(struct sheet *sheet, const struct sandbox *sandbox)
{
    const struct meter *meter = sandbox->meter;
    const uint64_t *limits = sandbox->policy->limits,
                   used[LIMIT_COUNT] = {[LIMIT_CONNECTIONS] = meter->connections,
                                        [LIMIT_UPLOAD] = meter->up.used,
                                        [LIMIT_DOWNLOAD] = meter->down.used,
                                        [LIMIT_MEMORY] = meter->memory};

    sheet_begin_list(sheet, "limits");
    for (enum limit i = 0; i < LIMIT_COUNT; i++) {
        if (!limits[i])
            continue;
        sheet_begin_item(sheet);
        sheet_add_text(sheet, "name", LIMIT_NAMES[i]);
        sheet_add_number(sheet, "limit", limits[i]);
        if (i != LIMIT_REQUESTS)
            sheet_add_number(sheet, "left", used[i] < limits[i] ? limits[i] - used[i] : 0);
    }
}

void pages_write_policy(struct sheet *sheet, const struct sandbox *sandbox)
{
    const struct policy *policy = sandbox->policy;
    struct arena arena = {0};

    sheet_add_text(sheet, "sandbox", sandbox->identity->sandbox);
    sheet_add_text(sheet, "mode", policy->observe ? "observe" : "enforce");
    sheet_add_text(sheet, "about",
                   policy->observe
                       ? "HTTP(S) passes unless a rule under deny matches it. All of it is logged."
                       : "Only what a rule under allow matches passes, and never what one under "
                         "deny does. All else is refused and logged; see /denials.");
    write_rules(sheet, policy, ACTION_ALLOW, &arena);
    write_rules(sheet, policy, ACTION_DENY, &arena);
    sheet_begin_list(sheet, "packages");
    for (size_t i = 0; i < ECOSYSTEM_COUNT; i++)
        for (const struct stock *stock = stock_of(policy, i); stock; stock = stock->above)
            write_stock(sheet, stock);
    write_secrets(sheet, sandbox, &arena);
    write_limits(sheet, sandbox);
    arena_free(&arena);
}
