#include "rules/yaml/load.h"

#include <errno.h>
#include <string.h>

#include "base/system.h"
#include "rules/lint.h"
#include "rules/special.h"
#include "rules/yaml/entry.h"

enum {
    MAX_TIMEOUT = 7 * 24 * 3600 * 1000
};

enum key {
    KEY_ALLOW,
    KEY_DENY,
    KEY_ADDRESSES,
    KEY_MODE,
    KEY_INSPECT,
    KEY_TIMEOUTS,
    KEY_DNS,
    KEY_VERSION,
    KEY_END,
};
static const char *const KEYS[] = {"allow",    "deny", "addresses", "mode", "inspect",
                                   "timeouts", "dns",  "version",   NULL};

static bool read_range(struct compiler *compiler, const struct node *node, struct range *range)
{
    if (!node_read_text(node, "an address or a range", compiler->error))
        return false;
    const char *problem = range_parse(span_trim(span_of(node->text)), range);
    return !problem || node_error(node, compiler->error, "\"%s\": %s", node->text, problem);
}

static bool read_ranges(struct compiler *compiler, const struct node *list, struct ranges *ranges)
{
    struct policy *policy = compiler->policy;

    NODE_FOREACH (item, list) {
        struct range *range = ARENA_PUSH(&policy->arena, ranges->items, ranges->count);
        if (!read_range(compiler, item, range))
            return false;
        enum address_class class = special_class(&range->first);
        if (ranges == &policy->opened && (class == ADDRESS_LOOPBACK || class == ADDRESS_METADATA))
            policy_warn(policy, node_place(item, compiler->scratch),
                        "a range never opens loopback, link-local or metadata addresses; allow the "
                        "address itself as a host, or for loopback use allow_private");
    }
    return true;
}

static bool read_addresses(struct compiler *compiler, const struct node *node)
{
    static const char *const keys[] = {"allow", "deny", NULL};
    const struct node *values[COUNT(keys)] = {0};

    return !node || (node_read_map(node, keys, values, compiler->error) &&
                     read_ranges(compiler, values[0], &compiler->policy->opened) &&
                     read_ranges(compiler, values[1], &compiler->policy->closed));
}

static bool read_dns(struct compiler *compiler, const struct node *node)
{
    static const char *const keys[] = {"pool", NULL};
    const struct node *values[COUNT(keys)] = {0};
    struct range *pool = &compiler->policy->pool;

    if (node && !node_read_map(node, keys, values, compiler->error))
        return false;
    if (!values[0])
        return true;
    if (!read_range(compiler, values[0], pool))
        return false;
    uint8_t first = pool->first.bytes[0];
    if (pool->first.family != AF_INET || pool->bits < 8 || pool->bits > 24 || first == 0 ||
        first == 127 || first >= 224)
        return node_error(values[0], compiler->error,
                          "the pool must be an IPv4 unicast range from /8 to /24, such as "
                          "198.18.0.0/15");
    return true;
}

static bool read_duration(struct compiler *compiler, const struct node *node, int *milliseconds)
{
    static const struct {
        const char *name;
        uint64_t size;
    } units[] = {{"ms", 1}, {"s", 1000}, {"m", 60000}, {"h", 3600000}, {"d", 86400000}};
    struct span text = span_of(node->kind == NODE_TEXT ? node->text : "");
    struct span digits = span_first(text, span_find(text, " mshd"));
    uint64_t number;

    for (size_t i = 0; i < COUNT(units); i++) {
        if (span_is(span_trim(span_after(text, digits.length)), units[i].name) &&
            span_to_number(digits, MAX_TIMEOUT / units[i].size, &number) && number) {
            *milliseconds = (int)(number * units[i].size);
            return true;
        }
    }
    return node_error(node, compiler->error,
                      "expected a time from 1ms to 7d, such as 500ms, 30s, 10m or 2h");
}

static bool read_timeouts(struct compiler *compiler, const struct node *node)
{
    const struct node *values[TIMEOUT_COUNT] = {0};

    if (node && !node_read_map(node, TIMEOUT_NAMES, values, compiler->error))
        return false;
    for (size_t i = 0; i < TIMEOUT_COUNT; i++)
        if (values[i] && !read_duration(compiler, values[i], &compiler->policy->timeouts[i]))
            return false;
    return true;
}

/* Sets `*on` if the value is the second of two words. */
static bool read_switch(struct compiler *compiler, const struct node *node, const char *first,
                        const char *second, bool *on)
{
    size_t index = 0;

    if (node &&
        !node_read_choice(node, (const char *[]){first, second, NULL}, &index, compiler->error))
        return false;
    *on = index;
    return true;
}

static bool read_rules(struct compiler *compiler, const struct node *list, enum action action)
{
    NODE_FOREACH (item, list)
        if (!entry_compile(compiler, item, action))
            return false;
    return true;
}

/* Checked before the keys, so that a policy for a later postern is told so. */
static bool check_supported(struct compiler *compiler, const struct node *root)
{
    static const char *const unsupported[] = {"upstream", "limits", "secrets", "packages"};

    for (const struct node *key = root->kind == NODE_MAP ? root->first : NULL; key;
         key = key->next->next) {
        if (span_is(span_of(key->text), "version") && !span_is(span_of(key->next->text), "1"))
            return node_error(key->next, compiler->error,
                              "this postern reads only \"version: 1\"; write that, or upgrade");
        for (size_t i = 0; i < COUNT(unsupported); i++)
            if (span_is(span_of(key->text), unsupported[i]))
                return node_error(key, compiler->error,
                                  "this version of postern cannot enforce \"%s\"; remove it",
                                  key->text);
    }
    return true;
}

static bool read_file(struct compiler *compiler, const char *name, struct span text)
{
    struct policy *policy = compiler->policy;
    const struct node *values[KEY_END] = {0};
    const struct node *root = document_parse(text, name, true, compiler->scratch, compiler->error);

    if (!root || !check_supported(compiler, root) ||
        !node_read_map(root, KEYS, values, compiler->error) ||
        !read_switch(compiler, values[KEY_MODE], "enforce", "observe", &policy->observe) ||
        !read_switch(compiler, values[KEY_INSPECT], "auto", "all", &policy->inspect_all))
        return false;
    if (policy->observe)
        entry_compile_observer(compiler, values[KEY_MODE]);
    return read_rules(compiler, values[KEY_ALLOW], ACTION_ALLOW) &&
           read_rules(compiler, values[KEY_DENY], ACTION_DENY) &&
           read_addresses(compiler, values[KEY_ADDRESSES]) &&
           read_timeouts(compiler, values[KEY_TIMEOUTS]) && read_dns(compiler, values[KEY_DNS]);
}

static const char *spell_flag(struct arena *arena, const struct policy_flag *flag)
{
    static const char *const names[] = {"--allow", "--deny", "--allow-address", "--inspect-all"};

    return flag->value ? arena_format(arena, "%s %s", names[flag->kind], flag->value)
                       : names[flag->kind];
}

static bool read_flag(struct compiler *compiler, const struct policy_flag *flag)
{
    struct node text = {
        .kind = NODE_TEXT, .text = flag->value, .source = spell_flag(compiler->scratch, flag)};
    const struct node *node = &text;

    if (flag->kind == FLAG_INSPECT_ALL) {
        compiler->policy->inspect_all = true;
        return true;
    }
    if (flag->kind == FLAG_ALLOW_ADDRESS)
        return read_ranges(compiler, node, &compiler->policy->opened);
    if (flag->value[0] == '{')
        node = document_parse(span_of(flag->value), text.source, false, compiler->scratch,
                              compiler->error);
    return node &&
           entry_compile(compiler, node, flag->kind == FLAG_ALLOW ? ACTION_ALLOW : ACTION_DENY);
}

/*
 * Denials go first, so that they always win. Rules for a whole host go before those that read the
 * request, so that a host which is allowed whole is not inspected.
 */
static int rank(const struct rule *rule)
{
    if (rule->action == ACTION_ALLOW)
        return rule_needs_request(rule) ? 2 : 1;
    return rule->action == ACTION_DENY ? 0 : 3;
}

static void add_in_order(const struct compiler *compiler)
{
    for (int turn = 0; turn <= 3; turn++)
        for (size_t i = 0; i < compiler->rule_count; i++)
            if (rank(&compiler->rules[i]) == turn)
                policy_add(compiler->policy, &compiler->rules[i]);
    compiler->policy->inspects |= compiler->policy->inspect_all;
}

/* The digest of the file, followed by a NUL and the text of each flag. */
static void fingerprint(struct compiler *compiler, const struct policy_sources *sources,
                        struct span text)
{
    struct buffer all = {0};

    buffer_add_span(&all, text);
    for (size_t i = 0; i < sources->flag_count; i++) {
        buffer_add_byte(&all, '\0');
        buffer_add_text(&all, spell_flag(compiler->scratch, &sources->flags[i]));
    }
    sha256_text(buffer_span(&all), compiler->policy->sha256);
    buffer_free(&all);
}

struct policy *policy_compile(const struct policy_sources *sources, struct span text,
                              struct error *error)
{
    struct arena scratch = {0};
    struct compiler compiler = {.policy = policy_new(), .scratch = &scratch, .error = error};
    bool good = !sources->file || read_file(&compiler, sources->file, text);

    for (size_t i = 0; good && i < sources->flag_count; i++)
        good = read_flag(&compiler, &sources->flags[i]);
    if (good) {
        add_in_order(&compiler);
        fingerprint(&compiler, sources, text);
        good = lint_policy(compiler.policy, error);
    }
    arena_free(&scratch);
    if (good)
        return compiler.policy;
    policy_release(compiler.policy);
    return NULL;
}

struct policy *policy_load(const struct policy_sources *sources, struct error *error)
{
    struct buffer text = {0};
    struct policy *policy = NULL;

    if (!sources->file || system_read_file(sources->file, POLICY_MAX_BYTES, &text))
        policy = policy_compile(sources, buffer_span(&text), error);
    else if (errno == EFBIG)
        error_set(error, "%s: the policy is larger than 16 MiB; shorten it", sources->file);
    else
        error_system(error, "read the policy %s", sources->file);
    buffer_free(&text);
    return policy;
}
