/* Secrets and credentials, which come from a variable or a file. Errors never show their values. */
#include <stdlib.h>
#include <string.h>

#include "base/base64.h"
#include "rules/lint.h"
#include "rules/packages/ecosystem.h"
#include "rules/secret.h"
#include "rules/yaml/compiler.h"

enum {
    MAX_SECRET = 8192
};

/* Notes where a secret is kept, so that it can be hidden from a sandbox. */
static void note_secret(struct policy *policy, struct string_list *places, const char *place)
{
    *ARENA_PUSH(&policy->arena, places->items, places->count) =
        span_of(arena_text(&policy->arena, place));
}

static bool read_value(struct compiler *compiler, const struct node *variable,
                       const struct node *file, struct span *value)
{
    const struct node *node = variable ? variable : file;
    struct policy *policy = compiler->policy;
    const char *path;

    if (!node_read_text(node, "a name", compiler->error))
        return false;
    if (!node->text[0])
        return node_error(node, compiler->error, "this name is empty; write one");
    if (compiler->sources->skips_secrets) {
        *value = span_of("unread:unread");
        return true;
    }
    if (variable) {
        *value = span_of(getenv(variable->text));
        if (!value->length)
            return node_error(variable, compiler->error, "the variable %s is not set",
                              variable->text);
        note_secret(policy, &policy->secret_variables, variable->text);
    } else {
        if (!load_named_file(compiler, file, &path, value))
            return false;
        span_take(value, "\xef\xbb\xbf"); /* a byte order mark */
        *value = span_first(*value, span_find(*value, "\r\n"));
        note_secret(policy, &policy->secret_files, path);
    }
    for (size_t i = 0; i < value->length; i++)
        if ((uint8_t)value->data[i] < ' ' || value->data[i] == '\x7f')
            return node_error(node, compiler->error, "this holds a control character");
    return (value->length && value->length <= MAX_SECRET) ||
           node_error(node, compiler->error, "this must hold from 1 to 8192 bytes");
}

static bool read_source(struct compiler *compiler, const struct node *node, const char *expected,
                        struct span *value)
{
    static const char *const keys[] = {"from_env", "from_file", NULL};
    const struct node *values[COUNT(keys)] = {0};

    if (node->kind == NODE_MAP && !node_read_map(node, keys, values, compiler->error))
        return false;
    if (!values[0] == !values[1])
        return node_error(node, compiler->error,
                          "expected {from_env: NAME} or {from_file: PATH}, holding %s", expected);
    return read_value(compiler, values[0], values[1], value);
}

bool secrets_read_login(struct compiler *compiler, const struct node *node, struct span *login)
{
    return read_source(compiler, node, "USER:PASSWORD", login) &&
           ((span_find(*login, ":") + 1 < login->length && login->length <= 1024) ||
            node_error(node, compiler->error, "this must hold USER:PASSWORD, of up to 1024 bytes"));
}

bool secrets_read_authorization(struct compiler *compiler, const struct node *node, bool is_token,
                                const char **authorization)
{
    struct buffer encoded = {0};
    struct span value = {0};

    if (!(is_token ? read_source(compiler, node, "a token", &value)
                   : secrets_read_login(compiler, node, &value)))
        return false;
    base64_encode(value, &encoded);
    *authorization =
        arena_format(&compiler->policy->arena, "%s %.*s", is_token ? "Bearer" : "Basic",
                     SPAN_ARGS(is_token ? value : buffer_span(&encoded)));
    buffer_free(&encoded);
    return true;
}

static bool read_hosts(struct compiler *compiler, const struct node *list, struct secret *secret)
{
    struct arena *arena = &compiler->policy->arena;

    NODE_FOREACH (item, list) {
        struct host_pattern *pattern = ARENA_PUSH(arena, secret->hosts, secret->host_count);
        if (!node_read_text(item, "a host", compiler->error))
            return false;
        const char *problem = entry_parse_host(span_of(item->text), arena, pattern);
        if (!problem && pattern->match != HOST_EXACT && lint_is_open_to_all(pattern->name))
            problem = "anyone can get a name there, and so could be sent the secret";
        if (problem)
            return node_error(item, compiler->error, "\"%s\" is not a host for a secret: %s",
                              item->text, problem);
    }
    return true;
}

static bool read_headers(struct compiler *compiler, const struct node *list, struct secret *secret)
{
    struct arena *arena = &compiler->policy->arena;

    NODE_FOREACH (item, list) {
        if (item->kind != NODE_TEXT || !span_is_token(span_of(item->text)))
            return node_error(
                item, compiler->error,
                "expected a header's name, such as Authorization, without a colon or a value");
        *ARENA_PUSH(arena, secret->headers.items, secret->headers.count) =
            span_of(arena_text(arena, item->text));
    }
    return node_check_filled(list, compiler->error);
}

static bool is_new_name(const struct policy *policy, const char *name)
{
    for (size_t i = 0; i < policy->secret_count; i++)
        if (strcmp(policy->secrets[i].name, name) == 0)
            return false;
    return name_is_made_of(span_of(name), "_") && !ascii_is_digit(name[0]);
}

static bool read_secret(struct compiler *compiler, const struct node *node)
{
    enum {
        NAME,
        FROM_ENV,
        FROM_FILE,
        HOSTS,
        HEADERS,
        EXCLUSIVE
    };
    static const char *const keys[] = {"name",    "from_env",  "from_file", "hosts",
                                       "headers", "exclusive", NULL};
    const struct node *values[COUNT(keys)] = {0};
    struct policy *policy = compiler->policy;
    struct secret secret = {0};

    if (!node_read_map(node, keys, values, compiler->error))
        return false;
    if (!values[NAME] || !values[FROM_ENV] == !values[FROM_FILE] || !node_first_item(values[HOSTS]))
        return node_error(
            node, compiler->error,
            "a secret needs \"name\", \"hosts\", and either \"from_env\" or \"from_file\"");
    if (values[NAME]->kind != NODE_TEXT || !is_new_name(policy, values[NAME]->text))
        return node_error(
            values[NAME], compiler->error,
            "expected a variable's name, such as GITHUB_TOKEN, that no other secret has");
    if (policy->secret_count == MAX_SECRETS)
        return node_error(node, compiler->error, "a policy may have up to 64 secrets");
    if (!read_hosts(compiler, values[HOSTS], &secret) ||
        !read_headers(compiler, values[HEADERS], &secret) ||
        !settings_read_switch(compiler, values[EXCLUSIVE], "false", "true", &secret.is_exclusive) ||
        !read_value(compiler, values[FROM_ENV], values[FROM_FILE], &secret.value))
        return false;
    secret.value = span_of(arena_span(&policy->arena, span_trim(secret.value)));
    if (secret.value.length < SECRET_MIN_LENGTH)
        return node_error(
            node, compiler->error,
            "a secret must have 8 bytes or more, or it could not be told from other text");
    secret.name = arena_text(&policy->arena, values[NAME]->text);
    secret.rule = (struct rule){.source = node_source(node, &policy->arena),
                                .place = node_place(node, &policy->arena)};
    *ARENA_PUSH(&policy->arena, policy->secrets, policy->secret_count) = secret;
    policy->inspects = true;
    return true;
}

bool secrets_read(struct compiler *compiler, const struct node *list)
{
    NODE_FOREACH (item, list)
        if (!read_secret(compiler, item))
            return false;
    return true;
}
