/* The keys of a policy that are not rules. */
#include "rules/special.h"
#include "rules/yaml/compiler.h"

enum {
    MAX_TIMEOUT = 7 * 24 * 3600 * 1000,
    MAX_COUNT = 1000000
};

struct unit {
    const char *name;
    uint64_t size;
};

static bool read_range(struct compiler *compiler, const struct node *node, struct range *range)
{
    if (!node_read_text(node, "an address or a range", compiler->error))
        return false;
    const char *problem = range_parse(span_trim(span_of(node->text)), range);
    return !problem || node_error(node, compiler->error, "\"%s\": %s", node->text, problem);
}

bool settings_read_ranges(struct compiler *compiler, const struct node *list, struct ranges *ranges)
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

bool settings_read_addresses(struct compiler *compiler, const struct node *node)
{
    static const char *const keys[] = {"allow", "deny", NULL};
    const struct node *values[COUNT(keys)] = {0};

    return !node || (node_read_map(node, keys, values, compiler->error) &&
                     settings_read_ranges(compiler, values[0], &compiler->policy->opened) &&
                     settings_read_ranges(compiler, values[1], &compiler->policy->closed));
}

bool settings_read_dns(struct compiler *compiler, const struct node *node)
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

/* A whole number above 0 and one of the units, which end with a NULL name. */
static bool parse_quantity(const struct node *node, const struct unit *units, uint64_t limit,
                           uint64_t *quantity)
{
    struct span text = span_of(node->kind == NODE_TEXT ? node->text : "");
    size_t digits = 0;
    uint64_t number;

    while (digits < text.length && ascii_is_digit(text.data[digits]))
        digits++;
    for (const struct unit *unit = units; unit->name; unit++) {
        if (span_is_nocase(span_trim(span_after(text, digits)), unit->name) &&
            span_to_number(span_first(text, digits), limit / unit->size, &number) && number) {
            *quantity = number * unit->size;
            return true;
        }
    }
    return false;
}

bool settings_read_timeouts(struct compiler *compiler, const struct node *node)
{
    static const struct unit units[] = {{"ms", 1},      {"s", 1000},     {"m", 60000},
                                        {"h", 3600000}, {"d", 86400000}, {NULL}};
    const struct node *values[TIMEOUT_COUNT] = {0};

    if (node && !node_read_map(node, TIMEOUT_NAMES, values, compiler->error))
        return false;
    for (size_t i = 0; i < TIMEOUT_COUNT; i++) {
        uint64_t milliseconds = 0;
        if (!values[i])
            continue;
        if (!parse_quantity(values[i], units, MAX_TIMEOUT, &milliseconds))
            return node_error(values[i], compiler->error,
                              "expected a time from 1ms to 7d, such as 500ms, 30s, 10m or 2h");
        compiler->policy->timeouts[i] = (int)milliseconds;
    }
    return true;
}

bool settings_read_limits(struct compiler *compiler, const struct node *node)
{
    static const struct unit plain[] = {{"", 1}, {NULL}};
    static const struct unit sizes[] = {{"", 1},
                                        {"B", 1},
                                        {"kB", 1000},
                                        {"MB", 1000000},
                                        {"GB", 1000000000},
                                        {"TB", 1000000000000},
                                        {"KiB", 1U << 10},
                                        {"MiB", 1U << 20},
                                        {"GiB", 1U << 30},
                                        {"TiB", 1ULL << 40},
                                        {NULL}};
    const struct node *values[LIMIT_COUNT] = {0};

    if (node && !node_read_map(node, LIMIT_NAMES, values, compiler->error))
        return false;
    for (size_t i = 0; i < LIMIT_COUNT; i++) {
        bool is_size = i == LIMIT_UPLOAD || i == LIMIT_DOWNLOAD;
        if (values[i] &&
            !parse_quantity(values[i], is_size ? sizes : plain, is_size ? INT64_MAX : MAX_COUNT,
                            &compiler->policy->limits[i]))
            return node_error(values[i], compiler->error, "expected %s",
                              is_size ? "a whole size above 0, such as 500kB, 50MB or 2GiB"
                                      : "a whole number from 1 to 1000000");
    }
    return true;
}

bool settings_read_switch(struct compiler *compiler, const struct node *node, const char *first,
                          const char *second, bool *on)
{
    size_t index = 0;

    if (!node)
        return true;
    if (!node_read_choice(node, (const char *[]){first, second, NULL}, &index, compiler->error))
        return false;
    *on = index;
    return true;
}
