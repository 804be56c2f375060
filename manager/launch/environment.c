#include "manager/launch/environment.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/span.h"
#include "netns/fence.h"

/* These would send a tool to a proxy that it cannot reach, or change how it resolves names. */
static const char *const REMOVED[] = {
    "http_proxy",       "https_proxy",        "all_proxy",        "ftp_proxy",
    "no_proxy",         "ws_proxy",           "wss_proxy",        "grpc_proxy",
    "npm_config_proxy", "npm_config_noproxy", "pip_proxy",        "npm_config_https_proxy",
    "yarn_http_proxy",  "yarn_https_proxy",   "cargo_http_proxy", "LOCALDOMAIN",
    "RES_OPTIONS",      "HOSTALIASES",
};

static bool has_name(const char *item, const char *name)
{
    struct span text = span_of(item);
    struct span own = span_first(text, span_find(text, "="));

    return name[0] == ascii_lower(name[0]) ? span_is_nocase(own, name) : span_is(own, name);
}

const char *environment_get(const struct environment *environment, const char *name)
{
    for (size_t i = 0; i < environment->count; i++)
        if (has_name(environment->items[i], name))
            return strchr(environment->items[i], '=') ? environment->items[i] + strlen(name) + 1
                                                      : NULL;
    return NULL;
}

void environment_remove(struct environment *environment, const char *name)
{
    size_t kept = 0;

    for (size_t i = 0; i < environment->count; i++)
        if (!has_name(environment->items[i], name))
            environment->items[kept++] = environment->items[i];
    environment->count = kept;
}

void environment_add(struct environment *environment, char *item)
{
    *ARENA_PUSH(environment->arena, environment->items, environment->count) = item;
}

void environment_forget_proxies(struct environment *environment)
{
    for (size_t i = 0; i < COUNT(REMOVED); i++)
        environment_remove(environment, REMOVED[i]);
}

void environment_use_proxy(struct environment *environment, const struct address *address,
                           const char *hostname)
{
    static const char *const proxies[] = {"http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"};
    static const char *const exceptions[] = {"no_proxy", "NO_PROXY"};
    char proxy[ENDPOINT_TEXT];

    endpoint_format(&(struct endpoint){.address = *address, .port = FENCE_PROXY_PORT}, proxy);
    for (size_t i = 0; i < COUNT(proxies); i++)
        environment_add(environment,
                        arena_format(environment->arena, "%s=http://%s", proxies[i], proxy));
    for (size_t i = 0; i < COUNT(exceptions); i++)
        environment_add(environment,
                        arena_format(environment->arena,
                                     "%s=localhost,127.0.0.1,127.0.0.2,127.0.0.0/8,0.0.0.0,::1%s%s",
                                     exceptions[i], hostname ? "," : "", hostname ? hostname : ""));
}

void environment_init(struct environment *environment, struct arena *arena, struct address proxy)
{
    char local[HOST_NAME_MAX + 1] = "";

    gethostname(local, sizeof(local) - 1);
    *environment = (struct environment){.arena = arena};
    for (char **item = environ; *item; item++)
        environment_add(environment, *item);
    environment_forget_proxies(environment);
    environment_use_proxy(environment, &proxy, local);
}

void environment_set(struct environment *environment, const char *name, const char *value)
{
    environment_remove(environment, name);
    environment_add(environment, arena_format(environment->arena, "%s=%s", name, value));
}

void environment_configure_git(struct environment *environment, const char *key, const char *value)
{
    struct arena *arena = environment->arena;
    struct span text = span_of(environment_get(environment, "GIT_CONFIG_COUNT"));
    uint64_t count = 0;

    if (text.length && !span_to_number(text, INT_MAX, &count))
        return; /* git reports that itself */
    environment_set(environment, arena_format(arena, "GIT_CONFIG_KEY_%u", (unsigned)count), key);
    environment_set(environment, arena_format(arena, "GIT_CONFIG_VALUE_%u", (unsigned)count),
                    value);
    environment_set(environment, "GIT_CONFIG_COUNT",
                    arena_format(arena, "%u", (unsigned)count + 1));
}

char **environment_finish(struct environment *environment)
{
    environment_add(environment, NULL);
    return environment->items;
}
