/* The keys about who stands before and behind the proxy: `clients` and `upstream`. */
#include <string.h>

#include "rules/yaml/compiler.h"

enum {
    MAX_CLIENTS = 4096
};

static bool read_parent(struct compiler *compiler, const struct node *node, struct parent *parent)
{
    struct url url;

    if (!node_read_text(node, "a URL", compiler->error))
        return false;
    if (strchr(node->text, '@'))
        return node_error(node, compiler->error, "credentials do not go in the URL; use \"auth\"");
    if (url_parse(span_of(node->text), &url) || url.scheme != SCHEME_HTTP || url.path.length > 1 ||
        url.query.length)
        return node_error(node, compiler->error,
                          "expected a URL such as http://proxy.example:8080");
    parent->host = url.host;
    parent->port = url.port;
    return true;
}

static bool read_direct(struct compiler *compiler, const struct node *list, struct parent *parent)
{
    struct arena *arena = &compiler->policy->arena;

    NODE_FOREACH (item, list) {
        if (!node_read_text(item, "a host", compiler->error))
            return false;
        const char *problem = entry_parse_host(
            span_of(item->text), arena, ARENA_PUSH(arena, parent->direct, parent->direct_count));
        if (problem)
            return node_error(item, compiler->error, "\"%s\" is not a host: %s", item->text,
                              problem);
    }
    return true;
}

static bool read_roots(struct compiler *compiler, const struct node *node)
{
    struct policy *policy = compiler->policy;
    const char *path;
    struct span pem;

    if (!load_named_file(compiler, node, &path, &pem))
        return false;
    if (!span_contains(pem, "-----BEGIN CERTIFICATE-----"))
        return node_error(node, compiler->error, "%s has no certificate; it must be PEM", path);
    policy->extra_roots =
        (struct span){.data = arena_span(&policy->arena, pem), .length = pem.length};
    return true;
}

bool peers_read_upstream(struct compiler *compiler, const struct node *node)
{
    enum {
        PROXY,
        AUTH,
        RESOLVE,
        DIRECT,
        CA
    };
    static const char *const keys[] = {"proxy", "auth", "resolve", "direct", "ca", NULL};
    const struct node *values[COUNT(keys)] = {0};

    if (node && !node_read_map(node, keys, values, compiler->error))
        return false;
    if (values[CA] && !read_roots(compiler, values[CA]))
        return false;
    for (size_t i = AUTH; !values[PROXY] && i <= DIRECT; i++)
        if (values[i])
            return node_error(values[i], compiler->error,
                              "\"%s\" is about a parent proxy; add \"proxy: URL\"", keys[i]);
    if (!values[PROXY])
        return true;

    struct parent *parent = arena_new(&compiler->policy->arena, sizeof(*parent));
    compiler->policy->parent = parent;
    return read_parent(compiler, values[PROXY], parent) &&
           (!values[AUTH] ||
            secrets_read_authorization(compiler, values[AUTH], false, &parent->authorization)) &&
           settings_read_switch(compiler, values[RESOLVE], "local", "proxy", &parent->resolves) &&
           read_direct(compiler, values[DIRECT], parent);
}

/* It begins with a letter, so that it is never taken for the address of an unnamed client. */
static bool read_client_name(struct compiler *compiler, const struct node *node,
                             struct client_entry *client_entry)
{
    struct policy *policy = compiler->policy;
    const char *name = node->kind == NODE_TEXT ? node->text : "";

    if (!span_is_name(span_of(name)) || ascii_is_digit(name[0]))
        return node_error(node, compiler->error,
                          "a name has " NAME_RULE ", and begins with a letter");
    if (policy_find_client_named(policy, name))
        return node_error(node, compiler->error, "the name \"%s\" is repeated; change one", name);
    client_entry->name = arena_text(&policy->arena, name);
    return true;
}

static bool read_client(struct compiler *compiler, const struct node *node,
                        struct client_entry *client_entry)
{
    enum {
        NAME,
        FROM,
        AUTH,
        POLICY
    };
    static const char *const keys[] = {"name", "from", "auth", "policy", NULL};
    const struct node *values[COUNT(keys)] = {0};
    struct span login = {0};

    if (!node_read_map(node, keys, values, compiler->error))
        return false;
    if (!values[NAME] || (!node_first_item(values[FROM]) && (values[FROM] || !values[AUTH])))
        return node_error(node, compiler->error,
                          "a client needs \"name\", and \"from: [RANGE]\" or \"auth\" or both");
    if (!read_client_name(compiler, values[NAME], client_entry) ||
        !settings_read_ranges(compiler, values[FROM], &client_entry->from) ||
        (values[AUTH] && !secrets_read_login(compiler, values[AUTH], &login)))
        return false;
    if (login.length)
        sha256_text(login, client_entry->login_sha256);
    client_entry->policy =
        values[POLICY] ? load_client_policy(compiler, values[POLICY]) : compiler->policy;
    return client_entry->policy != NULL;
}

bool peers_read_clients(struct compiler *compiler, const struct node *list)
{
    struct policy *policy = compiler->policy;

    NODE_FOREACH (item, list) {
        struct client_entry client_entry = {0};
        if (policy->client_count == MAX_CLIENTS)
            return node_error(item, compiler->error, "there are over 4096 clients; merge some");
        if (!read_client(compiler, item, &client_entry))
            return false;
        *ARENA_PUSH(&policy->arena, policy->clients, policy->client_count) = client_entry;
    }
    /* Without the key anyone is served, so an empty list must not mean the same. */
    return node_check_filled(list, compiler->error);
}
