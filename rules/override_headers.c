#include "rules/override_headers.h"

#include "rules/policy.h"

static const char *const METHOD_FIELDS[] = {"X-HTTP-Method-Override", "X-HTTP-Method",
                                            "X-Method-Override", NULL};
static const char *const PATH_FIELDS[] = {"X-Original-URL", "X-Rewrite-URL", NULL};

static char fold(char c)
{
    return (char)(c == '_' ? '-' : ascii_lower(c));
}

bool field_names_are_alike(struct span name, const char *wanted)
{
    bool is_same = name.length == strlen(wanted);

    for (size_t i = 0; is_same && i < name.length; i++)
        is_same = fold(wanted[i]) == fold(name.data[i]);
    return is_same;
}

static bool is_one_of(struct span name, const char *const *names)
{
    for (; *names; names++)
        if (field_names_are_alike(name, *names))
            return true;
    return false;
}

static struct span read_method(struct span value, struct arena *arena)
{
    char *method = arena_span(arena, value);

    for (size_t i = 0; i < value.length; i++)
        method[i] = ascii_upper(method[i]);
    return span_of(method);
}

/* The value may be a path or a whole URL. */
static struct span read_path(struct span value, struct arena *arena)
{
    struct url url = {0};

    if (!span_starts(value, "/") && !url_parse(value, &url))
        value = url.path;
    value = span_first(value, span_find(value, "?#"));
    span_take(&value, "/");
    return span_of(arena_format(arena, "/%.*s", SPAN_ARGS(value)));
}

void overrides_add_field(struct overrides **overrides, struct span name, struct span value,
                         struct arena *arena)
{
    if (!value.length || !name.length || ascii_lower(name.data[0]) != 'x')
        return;
    bool is_method = is_one_of(name, METHOD_FIELDS);
    if (!is_method && !is_one_of(name, PATH_FIELDS))
        return;
    if (!*overrides)
        *overrides = arena_new(arena, sizeof(**overrides));
    struct override_list *list = is_method ? &(*overrides)->methods : &(*overrides)->paths;
    if (list->count == MAX_OVERRIDES)
        (*overrides)->problem = "it overrides its method or path many times";
    else if (is_method && (value.length > RULE_MAX_METHOD || !span_is_token(value)))
        (*overrides)->problem = "the method in its override is not a token";
    else
        list->items[list->count++] = (struct override){
            .value = is_method ? read_method(value, arena) : read_path(value, arena),
            .query = span_of(arena_span(arena, span_after(value, span_find(value, "?")))),
            .detail = arena_format(arena, "as its field %.*s asks", SPAN_ARGS(name))};
}

bool overrides_have_query(const struct overrides *overrides)
{
    for (size_t i = 0; overrides && i < overrides->paths.count; i++)
        if (overrides->paths.items[i].query.length > 1)
            return true;
    return false;
}
