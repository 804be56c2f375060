/* Values that a policy takes from a variable or a file. Errors never show them. */
#include <stdlib.h>
#include <string.h>

#include "base/base64.h"
#include "rules/yaml/compiler.h"

enum {
    MAX_SECRET = 8192
};

/* Notes where a secret is kept, so that it can be hidden from a sandbox. */
static void note_secret(struct policy *policy, struct words *places, const char *place)
{
    *ARENA_PUSH(&policy->arena, places->items, places->count) =
        span_of(arena_text(&policy->arena, place));
}

bool secrets_read_value(struct compiler *compiler, const struct node *variable,
                        const struct node *file, struct span *value)
{
    const struct node *node = variable ? variable : file;
    struct policy *policy = compiler->policy;
    const char *path;

    if (!node_read_text(node, "a name", compiler->error))
        return false;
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
        *value = span_first(*value, span_find(*value, "\r\n"));
        note_secret(policy, &policy->secret_files, path);
    }
    for (size_t i = 0; i < value->length; i++)
        if ((uint8_t)value->data[i] < ' ' || value->data[i] == '\x7f')
            return node_error(node, compiler->error, "this holds a control character");
    return (value->length && value->length <= MAX_SECRET) ||
           node_error(node, compiler->error, "this must hold from 1 to 8192 bytes");
}

static bool read_source(struct compiler *compiler, const struct node *node, const char *holding,
                        struct span *value)
{
    static const char *const keys[] = {"from_env", "from_file", NULL};
    const struct node *values[COUNT(keys)] = {0};

    if (node->kind == NODE_MAP && !node_read_map(node, keys, values, compiler->error))
        return false;
    if (!values[0] == !values[1])
        return node_error(node, compiler->error,
                          "expected {from_env: NAME} or {from_file: PATH}, holding %s", holding);
    return secrets_read_value(compiler, values[0], values[1], value);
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
