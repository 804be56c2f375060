#include "manager/sandboxes/spec.h"

#include <string.h>
#include <sys/stat.h>

#include "base/base64.h"
#include "base/system.h"
#include "manager/sandboxes/grant.h"

enum {
    MAX_LABELS = 32,
    MAX_LABEL = 256
};

/* The lists are in the order of a policy_flag's kinds. */
static const struct json_member POLICY_MEMBERS[] = {
    {.key = "allow", .type = MEMBER_STRINGS},         {.key = "deny", .type = MEMBER_STRINGS},
    {.key = "allow_address", .type = MEMBER_STRINGS}, {.key = "inspect_all", .type = MEMBER_BOOL},
    {.key = "file", .type = MEMBER_STRING},           {.key = NULL},
};

/* Links are left as they are, so that a reload follows them anew. */
static bool add_file(json_t *policy, const char *file, struct error *error)
{
    char absolute[PATH_MAX];
    struct span path = span_of(system_absolute_path(file, absolute));

    json_set_string(policy, "file", absolute);
    return !(span_starts(path, "/dev/fd/") || span_is(path, "/dev/stdin") ||
             span_starts(path, "/proc/self/")) ||
           error_set(error, "--policy %s: it is the server that reads it, so it must be a file",
                     file);
}

json_t *sandbox_spec_policy_from_sources(const struct policy_sources *sources, struct error *error)
{
    json_t *policy = json_object();

    for (size_t i = 0; i < sources->flag_count; i++) {
        const struct policy_flag *flag = &sources->flags[i];
        const char *key = POLICY_MEMBERS[flag->kind].key;
        if (flag->kind == FLAG_INSPECT_ALL)
            json_object_set_new(policy, key, json_true());
        else
            json_array_append_new(json_ensure_array(policy, key), json_new_string(flag->value));
    }
    if (!sources->file || add_file(policy, sources->file, error))
        return policy;
    json_decref(policy);
    return NULL;
}

static bool check_labels(json_t *labels, struct error *error)
{
    const char *key;
    json_t *value;

    json_object_foreach (labels, key, value)
        if (!key[0] || strlen(key) > MAX_LABEL || !json_is_string(value) ||
            json_string_length(value) > MAX_LABEL)
            return error_set(error, "a label has a key of 1 to %d bytes, and a string of up to %d",
                             MAX_LABEL, MAX_LABEL);
    return json_object_size(labels) <= MAX_LABELS ||
           error_set(error, "a sandbox has at most %d labels", MAX_LABELS);
}

bool sandbox_spec_check(const json_t *request, struct error *error)
{
    json_t *policy = json_object_get(request, "policy");
    const char *file = json_get_string(policy, "file");

    if (file && file[0] != '/')
        return error_set(error, "the policy's path %s must be absolute", file);
    return json_check_members(policy, POLICY_MEMBERS, error) &&
           check_labels(json_object_get(request, "labels"), error);
}

/* A value of another type would be read as absent, and so could open more than was stored. */
static const struct json_member STORED_MEMBERS[] = {
    {.key = "policy", .type = MEMBER_OBJECT},
    {.key = "files", .type = MEMBER_STRING},
    {.key = "labels", .type = MEMBER_OBJECT},
    {.key = "search", .type = MEMBER_STRINGS},
    {.key = "inbound", .type = MEMBER_PORTS},
    {.key = "pid", .type = MEMBER_INTEGER},
    {.key = "links_down", .type = MEMBER_BOOL},
    {.key = "cookie", .type = MEMBER_INTEGER},
    {.key = NULL},
};

static bool has_valid_grants(const json_t *spec)
{
    const json_t *grants = json_object_get(spec, "grants");

    JSON_FOREACH (grant, grants)
        if (!grant_is_valid(grant))
            return false;
    return !grants || json_is_array(grants);
}

static bool has_known_kind(const json_t *spec)
{
    return sandbox_spec_is(spec, "created") || sandbox_spec_is(spec, "attached") ||
           sandbox_spec_is(spec, "tap") || sandbox_spec_is(spec, "veth");
}

bool sandbox_spec_check_stored(const json_t *spec, struct span name, struct error *error)
{
    struct error cause;

    if (json_get_integer(spec, "version") != SANDBOX_SPEC_VERSION)
        return error_set(error, "it is from another version of postern");
    if (!json_check_member_types(spec, STORED_MEMBERS, &cause) || !sandbox_spec_check(spec, &cause))
        return error_set(error, "it is damaged: %s", cause.text);
    return (span_is_name(name) && span_same(name, span_of(json_get_string(spec, "name"))) &&
            span_of(json_get_string(spec, "instance")).length &&
            span_of(json_get_string(spec, "netns")).length && has_known_kind(spec) &&
            sandbox_spec_pool(spec).bits && has_valid_grants(spec)) ||
           error_set(error, "it is damaged");
}

static struct policy_sources find_sources(const json_t *spec, struct arena *arena)
{
    const json_t *policy = json_object_get(spec, "policy");
    struct policy_sources sources = {.file = json_get_string(policy, "file"),
                                     .is_own_policy = policy};

    for (int kind = FLAG_ALLOW; kind < FLAG_INSPECT_ALL; kind++)
        JSON_FOREACH (item, json_object_get(policy, POLICY_MEMBERS[kind].key))
            *ARENA_PUSH(arena, sources.flags, sources.flag_count) =
                (struct policy_flag){.kind = kind, .value = json_string_value(item)};
    if (json_get_bool(policy, "inspect_all"))
        ARENA_PUSH(arena, sources.flags, sources.flag_count)->kind = FLAG_INSPECT_ALL;
    JSON_FOREACH (grant, json_object_get(spec, "grants"))
        if (!grant_has_expired(grant))
            *ARENA_PUSH(arena, sources.flags, sources.flag_count) =
                (struct policy_flag){.kind = FLAG_GRANT, .value = json_get_string(grant, "rule")};
    return sources;
}

static struct policy *load(const json_t *spec, struct policy *server, struct snapshot *snapshot,
                           struct error *error)
{
    struct arena arena = {0};
    struct policy_sources sources = find_sources(spec, &arena);

    sources.snapshot = snapshot;
    struct policy *policy = policy_load_for_sandbox(server, &sources, error);
    arena_free(&arena);
    return policy;
}

struct policy *sandbox_spec_compile(const json_t *spec, struct policy *server, struct error *error)
{
    struct snapshot snapshot = {.is_complete = true};

    base64_decode(span_of(json_get_string(spec, "files")), &snapshot.files);
    struct policy *policy = load(spec, server, &snapshot, error);
    buffer_free(&snapshot.files);
    return policy;
}

/*
 * Reads what the snapshot does not have, and makes the result the spec's. Frees the
 * snapshot.
 */
static struct policy *load_and_keep(json_t *spec, struct policy *server, struct snapshot *snapshot,
                                    struct error *error)
{
    struct policy *policy = load(spec, server, snapshot, error);
    struct buffer text = {0};

    base64_encode(buffer_span(&snapshot->files), &text);
    if (policy && buffer_length(&text))
        json_object_set_new(spec, "files", json_string(buffer_text(&text)));
    buffer_free(&text);
    buffer_free(&snapshot->files);
    return policy;
}

struct policy *sandbox_spec_extend(json_t *spec, struct policy *server, struct error *error)
{
    struct snapshot snapshot = {0};

    base64_decode(span_of(json_get_string(spec, "files")), &snapshot.files);
    return load_and_keep(spec, server, &snapshot, error);
}

struct policy *sandbox_spec_reread(json_t *spec, struct policy *server, struct error *error)
{
    const char *file = json_get_string(json_object_get(spec, "policy"), "file");
    struct stat status;

    /* Waiting on a pipe would hold up every other sandbox. */
    if (file && stat(file, &status) == 0 && !S_ISREG(status.st_mode)) {
        error_set(error, "the policy %s is not a regular file", file);
        return NULL;
    }
    return load_and_keep(spec, server, &(struct snapshot){0}, error);
}

void sandbox_spec_policy_key(const json_t *spec, char key[SHA256_TEXT])
{
    struct arena arena = {0};
    struct policy_sources sources = find_sources(spec, &arena);
    struct buffer all = {0};

    buffer_format(&all, "%d%.*s%c%.*s", sources.is_own_policy, SPAN_ARGS(span_of(sources.file)), 0,
                  SPAN_ARGS(span_of(json_get_string(spec, "files"))));
    for (size_t i = 0; i < sources.flag_count; i++)
        buffer_format(&all, "%c%d%.*s", 0, sources.flags[i].kind,
                      SPAN_ARGS(span_of(sources.flags[i].value)));
    sha256_text(buffer_span(&all), key);
    buffer_free(&all);
    arena_free(&arena);
}

bool sandbox_spec_is(const json_t *spec, const char *kind)
{
    return span_is(span_of(json_get_string(spec, "kind")), kind);
}

struct range sandbox_spec_pool(const json_t *spec)
{
    struct range pool = {0};

    range_parse(span_of(json_get_string(spec, "pool")), &pool);
    return pool;
}
