/* The `upstream` key: the parent proxy, and extra roots for verifying origins. */
#include <string.h>

#include "rules/yaml/compiler.h"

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

bool upstream_read(struct compiler *compiler, const struct node *node)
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
