#include "manager/environment.h"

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

static bool is_called(const char *item, const char *name)
{
    struct span text = span_of(item);
    struct span own = span_first(text, span_find(text, "="));

    return name[0] == ascii_lower(name[0]) ? span_is_nocase(own, name) : span_is(own, name);
}

const char *environment_get(const struct environment *environment, const char *name)
{
    for (size_t i = 0; i < environment->count; i++)
        if (is_called(environment->items[i], name))
            return strchr(environment->items[i], '=') ? environment->items[i] + strlen(name) + 1
                                                      : NULL;
    return NULL;
}

void environment_remove(struct environment *environment, const char *name)
{
    size_t kept = 0;

    for (size_t i = 0; i < environment->count; i++)
        if (!is_called(environment->items[i], name))
            environment->items[kept++] = environment->items[i];
    environment->count = kept;
}

static void add(struct environment *environment, char *item)
{
    *ARENA_PUSH(environment->arena, environment->items, environment->count) = item;
}

void environment_init(struct environment *environment, struct arena *arena)
{
    static const char *const proxies[] = {"http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"};
    static const char *const exceptions[] = {"no_proxy", "NO_PROXY"};
    char machine[HOST_NAME_MAX + 1] = "";

    gethostname(machine, sizeof(machine) - 1);
    *environment = (struct environment){arena};
    for (char **item = environ; *item; item++)
        add(environment, *item);
    for (size_t i = 0; i < COUNT(REMOVED); i++)
        environment_remove(environment, REMOVED[i]);
    for (size_t i = 0; i < COUNT(proxies); i++)
        add(environment,
            arena_format(arena, "%s=http://127.0.0.1:%d", proxies[i], FENCE_PROXY_PORT));
    for (size_t i = 0; i < COUNT(exceptions); i++)
        add(environment,
            arena_format(arena, "%s=localhost,127.0.0.1,127.0.0.2,127.0.0.0/8,0.0.0.0,::1,%s",
                         exceptions[i], machine));
}

void environment_set(struct environment *environment, const char *name, const char *value)
{
    environment_remove(environment, name);
    add(environment, arena_format(environment->arena, "%s=%s", name, value));
}

char **environment_finish(struct environment *environment)
{
    add(environment, NULL);
    return environment->items;
}
