#include "rules/packages/recognize.h"

#include <string.h>

#include "rules/packages/policy.h"

#define SEEMS_REGISTRY "it seems to be a package registry"
#define DETAIL_RULE SEEMS_REGISTRY ", whose rule is "
#define DETAIL_NO_ROOT SEEMS_REGISTRY ", whose root the path does not show"
#define DETAIL_MIRROR "it is the mirror of a package registry"
#define DETAIL_NOT_HTTP "a package registry is read only over HTTP"

/* People paste the rule into a shell, and the sandbox chose the URL. */
#define TAME "/._-~+=:%"

enum {
    FIRST_UNPRIVILEGED_PORT = 1024
};

/* One look at one destination, for one ecosystem. */
struct sighting {
    const struct package_policy *packages;
    const struct facts *facts;
    struct arena *arena;
};

static bool has_request(const struct sighting *sighting)
{
    return sighting->facts->method.length;
}

/* A look-up has no port, and is taken to be for any. */
static bool is_at(const char *text, const struct url *url, struct url *parsed)
{
    return !url_parse(span_of(text), parsed) && host_equal(&parsed->host, &url->host) &&
           (!url->port || registry_is_at(&(struct registry){.base = *parsed}, url));
}

static bool is_public_registry(const struct ecosystem *ecosystem, const struct url *url)
{
    struct url parsed;

    for (const char *const *text = ecosystem->built_in; text && *text; text++) {
        if (!is_at(*text, url, &parsed))
            continue;
        struct registry registry = {.base = parsed, .index = ""};
        if (ecosystem->adapt)
            ecosystem->adapt(&registry, (size_t)(text - ecosystem->built_in));
        if (!url->path.length ||
            span_same(span_first(url->path, registry.base.path.length), registry.base.path))
            return true;
    }
    return false;
}

static bool is_mirror(const struct mirror *mirror, const struct url *url)
{
    struct url parsed;

    return mirror && (is_at(mirror->registry.text, url, &parsed) ||
                      (mirror->files && is_at(mirror->files, url, &parsed)));
}

/* The destination's origin with this path. Until a connection is read, it is taken for TLS. */
static const char *url_there(const struct sighting *sighting, struct span path, const char *index)
{
    struct url url = *sighting->facts->url;

    if (!has_request(sighting))
        url.scheme = url.port == 80 ? SCHEME_HTTP : SCHEME_HTTPS;
    return arena_format(sighting->arena, "%s://%s%.*s%s", scheme_name(url.scheme),
                        host_format(&url.host, url_unusual_port(&url), (char[AUTHORITY_TEXT]){0}),
                        SPAN_ARGS(path), index ? index : "");
}

/* These four return the URL to add as a registry, or NULL. */

static const char *find_in_settings(const struct sighting *sighting)
{
    const struct package_policy *packages = sighting->packages;
    const struct url *url = sighting->facts->url;
    struct url parsed;

    if (is_public_registry(packages->ecosystem, url))
        return packages->ecosystem->built_in[0];
    for (size_t i = 0; i < packages->client_registries.count; i++)
        if (is_at(packages->client_registries.items[i].data, url, &parsed) &&
            (!has_request(sighting) ||
             span_same(span_first(url->path, parsed.path.length), parsed.path)))
            return packages->client_registries.items[i].data;
    return NULL;
}

/* On another port of a listed registry's host, or on any host under that registry's own path. */
static const char *find_beside_listed(const struct sighting *sighting)
{
    const struct package_policy *packages = sighting->packages;
    const struct url *url = sighting->facts->url;

    for (size_t i = 0; url->port && i < packages->registry_count; i++) {
        const struct registry *registry = &packages->registries[i];
        struct span base = registry->base.path;
        bool is_same_host = host_equal(&registry->base.host, &url->host);
        struct route route = {0};

        if (registry_is_at(registry, url) || span_starts(base, "/t/"))
            continue;
        if (!has_request(sighting)) {
            /* A rule for the port would leave such a registry under all its rules. */
            if (is_same_host && !(base.length > 1 && package_policy_restricts(packages)))
                return url_there(sighting, base, registry->index);
        } else if (span_same(span_first(url->path, base.length), base)) {
            packages->ecosystem->route(
                registry, span_of(arena_span(sighting->arena, span_after(url->path, base.length))),
                sighting->arena, &route);
            if (route.name && (is_same_host || base.length > 1))
                return url_there(sighting, base, registry->index);
        }
    }
    return NULL;
}

static const char *find_by_request(const struct sighting *sighting)
{
    const struct squid_facts *squid_facts = &sighting->facts->squid_facts;
    const struct ecosystem *ecosystem = sighting->packages->ecosystem;
    struct span path = sighting->facts->url->path;
    struct buffer agent = {0};

    if (!has_request(sighting))
        return NULL;
    if (squid_facts->read_field)
        squid_facts->read_field(squid_facts->fields, "User-Agent", &agent);
    size_t length = ecosystem->find_root(path, buffer_span(&agent), sighting->arena);
    buffer_free(&agent);
    return length ? url_there(sighting, span_first(path, length), NULL) : NULL;
}

static const char *find_by_name(const struct sighting *sighting)
{
    struct span name = span_of(sighting->facts->url->host.name);

    for (const char *const *word = sighting->packages->ecosystem->host_words; word && *word; word++)
        if (!has_request(sighting) && span_contains(name, *word))
            return url_there(sighting, span_of("/"), NULL);
    return NULL;
}

/* The surest signs come first, whatever the ecosystem. */
static const char *find_rule(const struct policy *policy, const struct facts *facts,
                             struct arena *arena)
{
    static const char *(*const finders[])(const struct sighting *) = {
        find_in_settings, find_beside_listed, find_by_request, find_by_name};

    for (size_t finder = 0; finder < COUNT(finders); finder++) {
        for (size_t i = 0; i < ECOSYSTEM_COUNT; i++) {
            struct sighting sighting = {
                .packages = package_policy_of(policy, i), .facts = facts, .arena = arena};
            const char *url = sighting.packages ? finders[finder](&sighting) : NULL;
            if (!url)
                continue;
            const char *detail =
                arena_format(arena, DETAIL_RULE "preset:%s=%s", ECOSYSTEMS[i]->name, url);
            return recognition_read(detail).rule ? detail : DETAIL_NO_ROOT;
        }
    }
    return NULL;
}

/* The root of a Maven repository cannot be told from the group that follows it. */
static bool is_maven_file(const struct policy *policy, const struct url *url, struct arena *arena)
{
    const struct package_policy *packages =
        package_policy_of(policy, ecosystem_find(span_of(MAVEN.name)));
    struct route route = {0};

    if (packages)
        MAVEN.route(packages->registries, span_of(arena_span(arena, span_after(url->path, 1))),
                    arena, &route);
    return route.name;
}

static const char *find_detail(const struct policy *policy, const struct facts *facts,
                               struct arena *arena)
{
    const struct url *url = facts->url;
    bool is_listed = registries_have_origin(policy, url), restricts = false;
    bool only_reads =
        !facts->method.length || span_is(facts->method, "GET") || span_is(facts->method, "HEAD");

    if (url->scheme == SCHEME_TCP && url->port != 80 && url->port != 443)
        return is_listed ? DETAIL_NOT_HTTP : NULL;
    /* Whatever rule lets these in, the package rules hold. */
    if (is_listed && (!facts->method.length || registry_match_url(policy, url, arena).packages))
        return url->scheme == SCHEME_TCP ? DETAIL_NOT_HTTP : NULL;
    if (!facts->method.length && url->port && url->port != 80 && url->port != 443 &&
        url->port < FIRST_UNPRIVILEGED_PORT)
        return NULL;
    for (size_t i = 0; i < ECOSYSTEM_COUNT; i++) {
        const struct package_policy *packages = package_policy_of(policy, i);
        restricts |= package_policy_restricts(packages);
        if (packages && !is_listed && is_mirror(packages->mirror, url))
            return DETAIL_MIRROR;
        if (!packages && only_reads && url->scheme != SCHEME_TCP &&
            is_public_registry(ECOSYSTEMS[i], url))
            return arena_format(arena, DETAIL_RULE "preset:%s", ECOSYSTEMS[i]->name);
    }
    const char *detail = find_rule(policy, facts, arena);
    if (detail)
        return detail;
    if (facts->method.length)
        return is_maven_file(policy, url, arena) ? DETAIL_NO_ROOT : NULL;
    return restricts && url->scheme != SCHEME_TCP ? DETAIL_MAY_BE_REGISTRY : NULL;
}

void recognize_registry(const struct policy *policy, const struct facts *facts,
                        struct decision *decision, struct arena *arena)
{
    const struct host *host = &facts->url->host;

    if (policy->squid || address_is_loopback(&host->address) ||
        strcmp(host->name, "localhost") == 0)
        return;
    bool is_private = decision->reason == REASON_PRIVATE_ADDRESS && !facts->implicit_allow_rule &&
                      decision->block <= ADDRESS_BLOCK_LOCAL;
    if (!is_private && decision->reason != REASON_NOT_HTTP &&
        (decision->reason != REASON_NO_RULE || decision->detail))
        return;
    const char *detail = find_detail(policy, facts, arena);
    struct recognition found = recognition_read(detail);

    /* Only a registry that is added by its URL may have a private address. */
    if (is_private && !found.fix && !(found.rule && strchr(found.rule, '=')))
        return;
    decision->detail = detail ? detail : decision->detail;
}

struct recognition recognition_read(const char *detail)
{
    struct span text = span_of(detail);

    if (span_is(text, DETAIL_MIRROR))
        return (struct recognition){.why = DETAIL_MIRROR,
                                    .fix = "ask the registry, and postern will ask its mirror"};
    if (span_is(text, DETAIL_NOT_HTTP))
        return (struct recognition){.why = DETAIL_NOT_HTTP, .fix = ""};
    if (span_is(text, DETAIL_NO_ROOT))
        return (struct recognition){.why = SEEMS_REGISTRY,
                                    .fix = "allow its root as preset:ECOSYSTEM=URL"};
    if (span_take(&text, DETAIL_RULE) && span_starts(text, "preset:") &&
        name_is_made_of(text, TAME))
        return (struct recognition){.why = SEEMS_REGISTRY, .rule = text.data};
    return (struct recognition){0};
}
