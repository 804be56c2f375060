#include "rules/packages/npm_settings.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"

/* Returns whether it has found the main registry. Those of scopes are added in any case. */
static bool read_settings(struct discovery *discovery, const char *path, bool has_main)
{
    struct span text = discovery_read(discovery, path), value, key;
    bool found = false;

    while (text.length) {
        span_cut(&text, '\n', &value);
        span_cut(&value, '=', &key);
        key = span_trim(key);
        value = span_trim(span_first(value, span_find(value, "\r")));
        if (span_take(&value, "\""))
            value = span_first(value, span_find(value, "\""));
        found |= span_is(key, "registry");
        if (span_is(key, "registry") ? !has_main
                                     : span_starts(key, "@") && span_ends(key, ":registry"))
            discovery_add(discovery, value, path);
    }
    return found;
}

/* Without a setting, npm uses the default in its own source, which is read here. */
static bool read_default(struct discovery *discovery, struct span bin)
{
    static const char *const files[] = {
        "lib/node_modules/npm/node_modules/@npmcli/config/lib/definitions",
        "lib/node_modules/npm/lib/utils/config", "share/nodejs/npm/lib/utils/config",
        "share/nodejs/@npmcli/config/lib/definitions"};

    for (size_t i = 0; i < COUNT(files); i++) {
        const char *text =
            discovery_read(discovery, arena_format(discovery->arena, "%.*s/../%s/definitions.js",
                                                   SPAN_ARGS(bin), files[i]))
                .data;
        const char *definition = strstr(text, "('registry', {"),
                   *value = definition ? strstr(definition, "default: '") : NULL;
        if (value) {
            value += strlen("default: '");
            discovery_add(discovery, (struct span){.data = value, .length = strcspn(value, "'")},
                          "npm's default");
            return true;
        }
    }
    return false;
}

static const char *variable(const char *lower, const char *upper)
{
    return getenv(lower) ? getenv(lower) : getenv(upper);
}

/* `registry "URL"` for yarn 1, and `npmRegistryServer: URL` for later ones, at any depth. */
static bool read_yarn_settings(struct discovery *discovery, const char *path)
{
    struct span text = discovery_read(discovery, path), line;
    bool has_main = false;

    while (text.length) {
        span_cut(&text, '\n', &line);
        line = span_trim(line);
        struct span key = span_first(line, span_find(line, " \t"));
        struct span value = span_trim(span_after(line, key.length));
        value = span_after(value, span_find(value, "\"'") == 0);
        has_main |= span_is(key, "registry");
        if (span_is(key, "registry") || span_is(key, "npmRegistryServer:") ||
            (span_starts(key, "\"@") && span_ends(key, ":registry\"")))
            discovery_add(discovery, span_first(value, span_find(value, "\"' \t\r")), path);
    }
    return has_main;
}

/* yarn 1 has its default in its one large script, of which a snapshot keeps only that URL. */
static bool extract_yarn_default(const char *program, struct buffer *out)
{
    static const char *const scripts[] = {"../lib/cli.js", "../lib/constants.js"};
    static const char opening[] = "YARN_REGISTRY = '";
    char *real = realpath(program, NULL);
    struct buffer path = {0}, script = {0};

    for (size_t i = 0; real && !buffer_length(out) && i < COUNT(scripts); i++) {
        buffer_clear(&path);
        buffer_clear(&script);
        buffer_format(&path, "%.*s/%s", (int)(strrchr(real, '/') - real), real, scripts[i]);
        const char *found = system_read_file(buffer_text(&path), POLICY_MAX_BYTES, &script)
                                ? strstr(buffer_text(&script), opening)
                                : NULL;
        if (found)
            buffer_add(out, found + strlen(opening), strcspn(found + strlen(opening), "'"));
    }
    free(real);
    buffer_free(&path);
    buffer_free(&script);
    errno = ENOENT;
    return buffer_length(out);
}

/* Yarn's default is an alias of npm's default registry. */
static bool read_yarn_default(struct discovery *discovery, struct span bin)
{
    struct buffer url = {0};
    size_t count = discovery->urls.count;
    bool is_found =
        sources_derive(discovery->sources, extract_yarn_default,
                       arena_format(discovery->arena, "%.*s/yarn", SPAN_ARGS(bin)), &url);

    discovery_add(discovery, buffer_span(&url), "yarn's default");
    if (discovery->urls.count > count)
        discovery->alias = discovery->urls.items[count].data;
    buffer_free(&url);
    return is_found;
}

/* A project's own programs are skipped, since a sandbox may have written them. */
static void search_programs(struct discovery *discovery,
                            bool (*read)(struct discovery *, struct span))
{
    for (struct span rest = span_of(getenv("PATH")), bin; rest.length;) {
        span_cut(&rest, ':', &bin);
        if (span_starts(bin, "/") && !span_contains(bin, "/node_modules/.bin") &&
            read(discovery, bin))
            return;
    }
}

void npm_discover(struct discovery *discovery)
{
    const char *given = variable("npm_config_registry", "NPM_CONFIG_REGISTRY");
    const char *user = variable("npm_config_userconfig", "NPM_CONFIG_USERCONFIG"),
               *global = variable("npm_config_globalconfig", "NPM_CONFIG_GLOBALCONFIG");
    const char *files[] = {user ? user : "~/.npmrc", global ? global : "/etc/npmrc",
                           "/usr/local/etc/npmrc", "/usr/etc/npmrc"};
    const char *yarns = variable("yarn_registry", "YARN_REGISTRY");
    bool has_main = given;

    discovery_add(discovery, span_of(given), "npm_config_registry");
    for (size_t i = 0; i < COUNT(files); i++)
        has_main |= read_settings(discovery, files[i], has_main);
    if (!has_main)
        search_programs(discovery, read_default);

    discovery_add(discovery, span_of(yarns), "YARN_REGISTRY");
    discovery_add(discovery, span_of(getenv("YARN_NPM_REGISTRY_SERVER")),
                  "YARN_NPM_REGISTRY_SERVER");
    has_main |= read_yarn_settings(discovery, "~/.yarnrc") || yarns;
    read_yarn_settings(discovery, "~/.yarnrc.yml");
    if (!has_main)
        search_programs(discovery, read_yarn_default);
}
