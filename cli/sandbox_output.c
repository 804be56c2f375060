#include "cli/sandbox_output.h"

#include <stdio.h>
#include <string.h>

#include "base/buffer.h"
#include "base/memory.h"
#include "base/suggest.h"
#include "base/system.h"
#include "cli/control_request.h"

/* The prefixes and suffixes with which each --format prints the parts of the environment. */
static const struct format {
    const char *name;
    const char *namespace, *variable, *mount, *mount_end, *store;
    const char *last;
} FORMATS[] = {
    {.name = "env",
     .namespace = "# netns ",
     .variable = "",
     .mount = "# mount ",
     .mount_end = ":ro",
     .store = "# mount, if the image has it, "},
    {.name = "json"},
    {.name = "podman",
     .namespace = "--network=ns:",
     .variable = "--env=",
     .mount = "--volume=",
     .mount_end = ":ro",
     .store = "--volume="},
    {.name = "nspawn",
     .namespace = "--network-namespace-path=",
     .variable = "--setenv=",
     .mount = "--bind-ro=",
     .mount_end = "",
     .store = NULL,
     .last = "--resolv-conf=off\n--drop-capability=CAP_NET_ADMIN,CAP_NET_RAW,CAP_SYS_ADMIN"},
};

static void print_json(const json_t *value)
{
    json_dumpf(value, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
    putchar('\n');
}

static void add_word(struct buffer *out, const char *before, const char *word)
{
    buffer_format(out, "%s%s", buffer_length(out) ? " " : "", before);
    for (; word && *word; word++)
        buffer_add(out, *word >= ' ' && *word <= '~' ? word : "?", 1);
}

static void describe_policy(const json_t *sandbox, struct buffer *out)
{
    const json_t *policy = json_object_get(sandbox, "policy");

    if (!policy || json_get_string(policy, "file"))
        add_word(out, policy ? "" : "the server's", json_get_string(policy, "file"));
    for (const struct policy_list *list = POLICY_LISTS; list->key; list++) {
        JSON_FOREACH (value, json_object_get(policy, list->key)) {
            add_word(out, list->flag, NULL);
            add_word(out, "", json_string_value(value));
        }
    }
    if (json_get_bool(policy, "inspect_all"))
        add_word(out, "--inspect-all", NULL);
    if (!buffer_length(out))
        add_word(out, "empty", NULL);
    JSON_FOREACH (grant, json_object_get(sandbox, "grants")) {
        add_word(out, "+", json_get_string(grant, "rule"));
        if (json_get_integer(grant, "expires_ms"))
            buffer_format(out, " (%llds left)",
                          (long long)(json_get_integer(grant, "expires_ms") - system_date() + 999) /
                              1000);
    }
}

void output_list(const json_t *sandboxes, bool as_json)
{
    int width = (int)strlen("NAME");

    if (as_json) {
        print_json(sandboxes);
        return;
    }
    JSON_FOREACH (sandbox, sandboxes)
        if ((int)strlen(json_get_string(sandbox, "name")) > width)
            width = (int)strlen(json_get_string(sandbox, "name"));
    printf("%-*s  KIND      STATE   POLICY\n", width, "NAME");
    JSON_FOREACH (sandbox, sandboxes) {
        struct buffer policy = {0};
        describe_policy(sandbox, &policy);
        printf("%-*s  %-8s  %-6s  %s\n", width, json_get_string(sandbox, "name"),
               json_get_string(sandbox, "kind"), json_get_string(sandbox, "state"),
               buffer_text(&policy));
        buffer_free(&policy);
        if (json_get_string(sandbox, "trouble"))
            log_stderr("%s is closed: %s", json_get_string(sandbox, "name"),
                       json_get_string(sandbox, "trouble"));
    }
}

static const struct format *find_format(const char *name)
{
    for (size_t i = 0; i < COUNT(FORMATS); i++)
        if (!name || strcmp(FORMATS[i].name, name) == 0)
            return &FORMATS[i];
    return NULL;
}

bool output_check_format(const char *format, struct error *error)
{
    const char *names[COUNT(FORMATS) + 1] = {0};

    if (find_format(format))
        return true;
    for (size_t i = 0; i < COUNT(FORMATS); i++)
        names[i] = FORMATS[i].name;
    error_set(error, "unknown format \"%s\"", format);
    return suggest_in_error(error, format, names);
}

static void print_mounts(const json_t *mounts, const char *before, const char *after)
{
    JSON_FOREACH (mount, before ? mounts : NULL)
        printf("%s%s:%s%s\n", before, json_get_string(mount, "source"),
               json_get_string(mount, "destination"), after);
}

static void print_link(const json_t *link)
{
    if (link)
        printf("# link %s, on which the guest is %s/%d, and its gateway and name server %s\n",
               json_get_string(link, "device"), json_get_string(link, "address"),
               (int)json_get_integer(link, "prefix"), json_get_string(link, "gateway"));
}

void output_runtime_env(json_t *runtime_env, const char *format_name)
{
    const struct format *format = find_format(format_name);
    bool is_flags = span_starts(span_of(format->namespace), "--");
    const char *name;
    json_t *value;

    if (!runtime_env) {
        if (is_flags)
            puts("--postern-is-unavailable");
        return;
    }
    if (!format->namespace) {
        print_json(runtime_env);
        return;
    }
    json_object_foreach (json_object_get(runtime_env, "env"), name, value)
        printf("%s%s=%s\n", format->variable, name, json_string_value(value));
    printf("%s%s\n", format->namespace, json_get_string(runtime_env, "netns"));
    print_mounts(json_object_get(runtime_env, "mounts"), format->mount, format->mount_end);
    print_mounts(json_object_get(runtime_env, "stores"), format->store, format->mount_end);
    if (!is_flags)
        print_link(json_object_get(runtime_env, "link"));
    if (format->last)
        puts(format->last);
}
