/* The key `packages`, and the presets that are short for it. */

#include "base/quantity.h"
#include "rules/packages/stock.h"
#include "rules/path.h"
#include "rules/yaml/compiler.h"

enum key {
    KEY_REGISTRY,
    KEY_MIRROR,
    KEY_ALLOW,
    KEY_DENY,
    KEY_ADVISORIES,
    KEY_MIN_AGE, /* from here on, only with catalogs */
    KEY_EXEMPT,
    KEY_UNKNOWN_AGE,
    KEY_LOCK,
    KEY_END
};
static const char *const KEYS[] = {"registry", "mirror", "allow",       "deny", "advisories",
                                   "min_age",  "exempt", "unknown_age", "lock", NULL};

static bool make_registry(struct compiler *compiler, const struct node *node,
                          const struct ecosystem *ecosystem, const char *text, size_t position,
                          struct registry *registry)
{
    struct arena *arena = &compiler->policy->arena;
    struct readings readings;
    struct span url = span_of(text);

    span_take(&url, "sparse+");
    if (span_contains(url, "@"))
        return node_error(
            node, compiler->error,
            "credentials do not go in the URL; a mirror's go under \"auth\" or \"token\"");
    registry->index = "";
    const char *problem = url_parse(
        span_of(arena_format(arena, "%.*s%s", SPAN_ARGS(url), span_ends(url, "/") ? "" : "/")),
        &registry->base);
    if (!problem && (registry->base.scheme == SCHEME_TCP || registry->base.query.length ||
                     span_find(registry->base.path, "*") < registry->base.path.length))
        problem = "expected one such as https://packages.example.com/path/";
    /* This is the pattern of its rule. */
    if (!problem)
        problem = path_read_pattern(
            span_of(arena_format(compiler->scratch, "%.*s**", SPAN_ARGS(registry->base.path))),
            compiler->scratch, &readings);
    if (problem)
        return node_error(node, compiler->error, "\"%s\" is not a registry's URL: %s", text,
                          problem);
    if (ecosystem->adapt)
        ecosystem->adapt(registry, position);
    registry->text =
        arena_format(arena, "%s://%s%.*s", scheme_name(registry->base.scheme),
                     host_format(&registry->base.host, url_unusual_port(&registry->base),
                                 (char[AUTHORITY_TEXT]){0}),
                     SPAN_ARGS(registry->base.path));
    return true;
}

/* Of several registries that the operator names, a mirror stands for the first. */
static bool add_registry(struct compiler *compiler, const struct node *node, struct stock *stock,
                         const char *text, bool is_built_in)
{
    size_t position = stock->registry_count;
    struct registry *registry =
        ARENA_PUSH(&compiler->policy->arena, stock->registries, stock->registry_count);

    *registry =
        (struct registry){.is_built_in = is_built_in, .is_mirrored = is_built_in || !position};
    return make_registry(compiler, node, stock->ecosystem, text, position, registry);
}

static bool discover_registries(struct compiler *compiler, const struct node *node,
                                struct stock *stock)
{
    struct discovery found = {.sources = compiler->sources, .arena = compiler->scratch};
    const char *name = stock->ecosystem->name;

    stock->ecosystem->discover(&found);
    for (size_t i = 0; i < found.urls.count; i++) {
        if (!add_registry(compiler, node, stock, found.urls.items[i].data, false))
            return false;
        stock->registries[i].is_mirrored |= found.urls.items[i].data == found.alias;
        struct span text = span_of(stock->registries[i].text),
                    path = stock->registries[i].base.path;
        struct span shown = stock_hide_token(stock->ecosystem, path, compiler->scratch);
        policy_note(compiler->policy,
                    arena_format(compiler->scratch, "the %s registry is %.*s%.*s, from %s", name,
                                 SPAN_ARGS(span_first(text, text.length - path.length)),
                                 SPAN_ARGS(shown), found.places.items[i].data));
        buffer_add_span(&compiler->others, found.urls.items[i]);
    }
    /* preset:NAME=URL is about to add one. */
    return found.urls.count || span_contains(span_of(node->text), "=") ||
           node_error(
               node, compiler->error,
               "%s's configuration names no registry here; write packages: {%s: {registry: URL}}",
               name, name);
}

/* Each URL has a NUL after it. The settings hold tokens, so a snapshot gets only this list. */
static bool list_client_registries(const char *ecosystem, struct buffer *out)
{
    struct arena arena = {0};
    struct discovery found = {.sources = &(struct policy_sources){0}, .arena = &arena};

    ECOSYSTEMS[ecosystem_find(span_of(ecosystem))]->discover(&found);
    for (size_t i = 0; i < found.urls.count; i++)
        if (!span_contains(found.urls.items[i], "/t/"))
            buffer_add(out, found.urls.items[i].data, found.urls.items[i].length + 1);
    arena_free(&arena);
    return true;
}

/* Where the policy lists the registries, a client may still ask one that it is set up for. */
static void note_client_registries(struct compiler *compiler, struct stock *stock)
{
    struct arena *arena = &compiler->policy->arena;
    struct words *urls = &stock->client_registries;
    struct buffer list = {0};

    if (stock->ecosystem->discover)
        sources_derive(compiler->sources, list_client_registries, stock->ecosystem->name, &list);
    for (struct span rest = buffer_span(&list), url; span_cut(&rest, '\0', &url);)
        *ARENA_PUSH(arena, urls->items, urls->count) = span_of(arena_span(arena, url));
    buffer_free(&list);
}

static bool find_registries(struct compiler *compiler, const struct node *node,
                            const struct node *list, struct stock *stock)
{
    NODE_FOREACH (item, list)
        if (!node_read_text(item, "a URL", compiler->error) ||
            !add_registry(compiler, item, stock, item->text, false))
            return false;
    if (list) {
        note_client_registries(compiler, stock);
        return node_check_filled(list, compiler->error);
    }
    if (stock->above) {
        stock->registries = stock->above->registries;
        stock->registry_count = stock->above->registry_count;
        stock->mirror = stock->above->mirror;
        stock->client_registries = stock->above->client_registries;
        return true;
    }
    for (const char *const *url = stock->ecosystem->built_in; url && *url; url++)
        add_registry(compiler, node, stock, *url, true);
    return stock->registry_count || discover_registries(compiler, node, stock);
}

static bool read_mirror(struct compiler *compiler, const struct node *node, struct stock *stock)
{
    enum {
        URL,
        AUTH,
        TOKEN,
        FILES
    };
    static const char *const keys[] = {"url", "auth", "token", "files", NULL};
    const struct node *values[COUNT(keys)] = {node->kind == NODE_MAP ? NULL : node};
    struct mirror *mirror = arena_new(&compiler->policy->arena, sizeof(*mirror));
    struct registry files = {0};

    stock->mirror = mirror;
    if (node->kind == NODE_MAP && !node_read_map(node, keys, values, compiler->error))
        return false;
    if (!values[URL] || (values[AUTH] && values[TOKEN]))
        return node_error(node, compiler->error,
                          "a mirror needs \"url\", and may have either \"auth\" or \"token\"");
    if (!values[FILES] != !stock->ecosystem->file_path)
        return node_error(
            node, compiler->error,
            values[FILES]
                ? "this kind of mirror says itself where its files are; remove \"files\""
                : "this kind of mirror also needs \"files\": the \"dl\" of its config.json");
    if (!node_read_text(values[URL], "a URL", compiler->error) ||
        !make_registry(compiler, values[URL], stock->ecosystem, values[URL]->text, 0,
                       &mirror->registry) ||
        (values[FILES] && (!node_read_text(values[FILES], "a URL", compiler->error) ||
                           !make_registry(compiler, values[FILES], stock->ecosystem,
                                          values[FILES]->text, 0, &files))))
        return false;
    mirror->files = files.text;
    if ((values[AUTH] || values[TOKEN]) && mirror->registry.base.scheme == SCHEME_HTTP)
        policy_warn(compiler->policy, node_place(node, compiler->scratch),
                    "the mirror's credentials travel in the clear; use https://");
    return (!values[AUTH] && !values[TOKEN]) ||
           secrets_read_authorization(compiler, values[AUTH] ? values[AUTH] : values[TOKEN],
                                      values[TOKEN], &mirror->authorization);
}

static bool read_package_rule(struct compiler *compiler, const struct node *node,
                              const struct stock *stock, struct package_rules *rules)
{
    const struct ecosystem *ecosystem = stock->ecosystem;
    struct arena *arena = &compiler->policy->arena;
    struct package_rule *rule = arena_new(arena, sizeof(*rule));

    if (!node_read_text(node, "a package", compiler->error))
        return false;
    struct span text = span_trim(span_of(node->text));
    struct span name =
        span_first(text, 1 + span_find(span_after(text, 1), ecosystem->range_starts));
    struct span range = span_trim(span_after(text, name.length));
    span_take(&range, ecosystem->range_starts[0] == '@' ? "@" : "");
    bool is_sound =
        name_is_made_of(span_after(name, span_starts(name, "@")), ecosystem->name_characters) &&
        (name.length == text.length ||
         ecosystem->versioning->parse_range(range, arena, &rule->range));
    for (size_t i = 0; is_sound && i < rule->range.count; i++)
        is_sound = rule->range.bounds[i].relation & AS_TEXT ||
                   ecosystem->versioning->is_valid(rule->range.bounds[i].version);
    if (!is_sound || (ecosystem->is_name && !ecosystem->is_name(name)))
        return node_error(
            node, compiler->error,
            "\"%s\" is not a package of %s; write a name, a name with *, or a range such as \"%s\"",
            node->text, ecosystem->name, ecosystem->example);
    if (name.length < text.length && !range.length && rules != &stock->deny) {
        policy_warn(compiler->policy, node_place(node, compiler->scratch),
                    "the range is empty, so this matches no version; write one, or only the name");
        return true;
    }
    rule->name = ecosystem_normalize(ecosystem, name, arena);
    rule->text = arena_span(arena, text);
    rule->source = node_source(node, arena);
    *ARENA_PUSH(arena, rules->texts.items, rules->texts.count) = span_of(rule->text);
    package_rules_add(rules, rule);
    return true;
}

static bool read_package_rules(struct compiler *compiler, const struct node *list,
                               const struct stock *stock, struct package_rules *rules)
{
    rules->is_given = list;
    NODE_FOREACH (item, list)
        if (!read_package_rule(compiler, item, stock, rules))
            return false;
    return true;
}

static bool add_lockfile(struct compiler *compiler, const struct node *node, const char *path,
                         struct span text, struct stock *stock)
{
    struct arena *arena = &compiler->policy->arena;
    struct locking locking = {.arena = arena};
    const char *problem = stock->ecosystem->read_lockfile(text, &locking);

    if (problem)
        return locking.line
                   ? node_error(node, compiler->error, "%s:%u: %s", path, locking.line, problem)
                   : node_error(node, compiler->error, "%s: %s", path, problem);
    for (size_t i = 0; i < locking.count; i++) {
        struct span name = span_of(ecosystem_normalize(
            stock->ecosystem, span_of(locking.entries[i].name), compiler->scratch));
        struct lock_entry *entry = arena_new(arena, sizeof(*entry));
        *entry = (struct lock_entry){.locked = locking.entries[i],
                                     .next = table_get(&stock->locks, name)};
        if (entry->next)
            table_remove(&stock->locks, name);
        table_put(&stock->locks, name, entry);
    }
    stock->lock_source = stock->lock_source
                             ? arena_format(arena, "%s, %s", stock->lock_source, node->text)
                             : arena_text(arena, node->text);
    buffer_add_span(&compiler->others, text);
    return true;
}

/* PowerShell saves a command's output in UTF-16. All that counts in a lockfile is ASCII. */
static struct span without_byte_order(struct span text, struct arena *arena)
{
    bool is_big_endian = span_take(&text, "\xfe\xff");

    if (!is_big_endian && !span_take(&text, "\xff\xfe")) {
        span_take(&text, "\xef\xbb\xbf");
        return text;
    }
    char *narrow = arena_new(arena, text.length / 2 + 1);
    for (size_t i = 0; i + 1 < text.length; i += 2)
        narrow[i / 2] = (char)(text.data[i + !is_big_endian] || text.data[i + is_big_endian] & 0x80
                                   ? '?'
                                   : text.data[i + is_big_endian]);
    return (struct span){.data = narrow, .length = text.length / 2};
}

static bool read_locks(struct compiler *compiler, const struct node *list, struct stock *stock)
{
    NODE_FOREACH (item, list) {
        const char *path;
        struct span text;
        if (!load_named_file(compiler, item, &path, &text))
            return false;
        text = without_byte_order(text, compiler->scratch);
        if (!stock->ecosystem->is_lockfile(text))
            return node_error(item, compiler->error,
                              "%s is not a lockfile of %s that postern reads: requirements.txt "
                              "with hashes, uv.lock, package-lock.json or Cargo.lock",
                              path, stock->ecosystem->name);
        if (!add_lockfile(compiler, item, path, text, stock))
            return false;
    }
    return node_check_filled(list, compiler->error);
}

static bool read_advisories(struct compiler *compiler, const struct node *list, struct stock *stock)
{
    struct error problem;

    NODE_FOREACH (item, list) {
        if (!node_read_text(item, "a folder's name", compiler->error))
            return false;
        if (!stock->ecosystem->osv_name)
            return node_error(item, compiler->error,
                              "postern cannot match advisories for %s; use \"deny\"",
                              stock->ecosystem->name);
        if (!advisories_load(compiler->sources, load_path(compiler, item), stock,
                             &compiler->policy->arena, &compiler->others, &problem))
            return node_error(item, compiler->error, "%s", problem.text);
    }
    return true;
}

static bool read_age(struct compiler *compiler, const struct node *const *values,
                     struct stock *stock)
{
    const struct node *age = values[KEY_MIN_AGE];

    for (size_t key = KEY_MIN_AGE; key < KEY_END; key++) {
        if (values[key] && !stock->ecosystem->read)
            return node_error(
                values[key], compiler->error,
                "postern cannot enforce \"%s\" for %s, only for pypi, npm and crates; remove it",
                KEYS[key], stock->ecosystem->name);
        if (values[key] && !age && key != KEY_LOCK)
            return node_error(values[key], compiler->error, "\"%s\" is about min_age; set that too",
                              KEYS[key]);
    }
    if (age && !quantity_parse_age(span_of(age->text), &stock->min_age))
        return node_error(age, compiler->error, "expected a time such as 48h or 7d");
    stock->min_age_text = age ? arena_text(&compiler->policy->arena, age->text) : NULL;
    return read_package_rules(compiler, values[KEY_EXEMPT], stock, &stock->exempt) &&
           settings_read_switch(compiler, values[KEY_UNKNOWN_AGE], "deny", "allow",
                                &stock->takes_unknown_age);
}

static struct rule make_stand_in(struct compiler *compiler, const struct stock *stock,
                                 bool allow_private)
{
    struct condition conditions[] = {{.kind = IF_HOST, .host = {.match = HOST_ANY, .name = ""}},
                                     {.kind = IF_ADDRESS_OPEN, .allow_private = allow_private}};

    return (struct rule){
        .action = ACTION_ALLOW,
        .conditions = (void *)arena_copy(&compiler->policy->arena, conditions, sizeof(conditions)),
        .condition_count = COUNT(conditions),
        .source = stock->source,
        .place = stock->source};
}

static struct stock *new_stock(struct compiler *compiler, const struct node *node, size_t index)
{
    struct policy *policy = compiler->policy;
    const struct policy *server = policy_server(policy);
    struct stock *stock = arena_new(&policy->arena, sizeof(*stock));

    *stock = (struct stock){.ecosystem = ECOSYSTEMS[index],
                            .above = server ? server->stocks[index] : NULL,
                            .source = node_source(node, &policy->arena)};
    stock->near = make_stand_in(compiler, stock, true);
    stock->far = make_stand_in(compiler, stock, false);
    return stock;
}

/* A registry that the operator or a client's configuration names may be within the company. */
static void add_rules(struct compiler *compiler, const struct node *node, const struct stock *stock,
                      enum action action)
{
    for (size_t i = 0; i < stock->registry_count; i++)
        entry_compile_registry(compiler, node, action, &stock->registries[i].base,
                               !stock->registries[i].is_built_in, stock->ecosystem->name);
}

static bool read_stock(struct compiler *compiler, const struct node *node,
                       const struct node *settings, size_t index)
{
    const struct node *values[KEY_END] = {0};
    struct stock *stock = compiler->policy->stocks[index] = new_stock(compiler, node, index);

    compiler->policy->has_stocks = true;
    if ((settings && settings->kind != NODE_EMPTY &&
         !node_read_map(settings, KEYS, values, compiler->error)) ||
        !find_registries(compiler, node, values[KEY_REGISTRY], stock) ||
        (values[KEY_MIRROR] && !read_mirror(compiler, values[KEY_MIRROR], stock)))
        return false;
    add_rules(compiler, node, stock, ACTION_ALLOW);
    return read_package_rules(compiler, values[KEY_ALLOW], stock, &stock->allow) &&
           read_package_rules(compiler, values[KEY_DENY], stock, &stock->deny) &&
           read_age(compiler, values, stock) && read_locks(compiler, values[KEY_LOCK], stock) &&
           read_advisories(compiler, values[KEY_ADVISORIES], stock);
}

bool packages_read(struct compiler *compiler, const struct node *node)
{
    const char *keys[ECOSYSTEM_COUNT + 2] = {[ECOSYSTEM_COUNT] = "advisories"};
    const struct node *values[ECOSYSTEM_COUNT + 1] = {0};

    for (size_t i = 0; i < ECOSYSTEM_COUNT; i++)
        keys[i] = ECOSYSTEMS[i]->name;
    if (node && !node_read_map(node, keys, values, compiler->error))
        return false;
    for (size_t i = 0; i < ECOSYSTEM_COUNT; i++)
        if (values[i] && !read_stock(compiler, values[i], values[i], i))
            return false;
    compiler->advisories = values[ECOSYSTEM_COUNT];
    return true;
}

bool packages_finish(struct compiler *compiler)
{
    for (size_t i = 0; i < ECOSYSTEM_COUNT; i++)
        if (compiler->policy->stocks[i] && ECOSYSTEMS[i]->osv_name &&
            !read_advisories(compiler, compiler->advisories, compiler->policy->stocks[i]))
            return false;
    return !compiler->advisories || compiler->policy->has_stocks ||
           node_error(compiler->advisories, compiler->error,
                      "advisories hold for the ecosystems that the policy names; name one");
}

static bool only_adds_grants(const struct compiler *compiler)
{
    for (size_t i = 0; i < compiler->sources->flag_count; i++)
        if (compiler->sources->flags[i].kind != FLAG_GRANT)
            return false;
    return compiler->policy->base && !compiler->sources->file;
}

/*
 * A grant, or one more registry, must not lift the server's `allow` or `lock`, as naming the
 * ecosystem anew would. False if the server's rules are not taken over.
 */
static bool borrow_stock(struct compiler *compiler, size_t index, bool adds_registry)
{
    struct policy *policy = compiler->policy;
    const struct policy *server = policy_server(policy);

    if (!server || !server->stocks[index] || compiler->advisories ||
        !(adds_registry || only_adds_grants(compiler)))
        return false;
    policy->stocks[index] =
        (void *)arena_copy(&policy->arena, server->stocks[index], sizeof(struct stock));
    policy->stocks[index]->borrows_rules = true;
    return true;
}

/* preset:NAME=URL. The URL of the public registry brings its other hosts with it. */
static bool extend_registries(struct compiler *compiler, const struct node *node,
                              struct stock *stock, const char *url)
{
    struct arena *arena = &compiler->policy->arena;
    const char *const *built_in = stock->ecosystem->built_in;
    bool is_public = built_in && span_is(span_of(url), built_in[0]);
    const char *const *urls = is_public ? built_in : (const char *const[]){url, NULL};
    const struct registry *listed = stock->registries; /* which may be the server's */
    size_t count = stock->registry_count;

    stock->registries = NULL;
    stock->registry_count = 0;
    for (size_t i = 0; i < count; i++)
        *ARENA_PUSH(arena, stock->registries, stock->registry_count) = listed[i];
    for (size_t i = 0; urls[i]; i++) {
        struct registry *added = ARENA_PUSH(arena, stock->registries, stock->registry_count);
        *added = (struct registry){.is_built_in = is_public};
        if (!make_registry(compiler, node, stock->ecosystem, urls[i], is_public ? i : count, added))
            return false;
        entry_compile_registry(compiler, node, ACTION_ALLOW, &added->base, !is_public,
                               stock->ecosystem->name);
    }
    return true;
}

bool packages_read_preset(struct compiler *compiler, const struct node *node, size_t index,
                          enum action action)
{
    struct stock *stock = compiler->policy->stocks[index];
    const char *url = strchr(node->text, '=');

    if (action == ACTION_ALLOW) {
        if (!stock && !borrow_stock(compiler, index, url) &&
            !read_stock(compiler, node, NULL, index))
            return false;
        stock = compiler->policy->stocks[index];
        if (!url && stock->borrows_rules)
            add_rules(compiler, node, stock, action);
        return !url || extend_registries(compiler, node, stock, url + 1);
    }
    if (url)
        return node_error(node, compiler->error,
                          "preset:NAME=URL adds a registry; to deny a URL, write only the URL");
    if (!stock && !find_registries(compiler, node, NULL, stock = new_stock(compiler, node, index)))
        return false;
    add_rules(compiler, node, stock, action);
    return true;
}
