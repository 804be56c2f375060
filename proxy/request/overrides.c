#include "proxy/request/overrides.h"

enum {
    MAX_READINGS = 4 /* of the method, and of the path; the request line is one */
};

struct override_values {
    struct override_variant {
        struct span text;
        struct span field; /* its name; empty for the request line */
    } items[MAX_READINGS];
    size_t count;
};

static const char *const METHOD_FIELDS[] = {"X-HTTP-Method-Override", "X-HTTP-Method",
                                            "X-Method-Override", NULL};
static const char *const PATH_FIELDS[] = {"X-Original-URL", "X-Rewrite-URL", NULL};

/* CGI and its heirs do not tell a hyphen from an underscore. */
static bool has_name(const struct field *field, const char *name)
{
    bool is_same = field->name.length == strlen(name);

    for (size_t i = 0; is_same && i < field->name.length; i++)
        is_same = ascii_lower(name[i]) ==
                  (field->name.data[i] == '_' ? '-' : ascii_lower(field->name.data[i]));
    return is_same;
}

/* False if there are too many. */
static bool collect(const struct fields *fields, const char *const *names,
                    struct override_values *readings)
{
    for (const struct field *field = fields->items; field < fields->items + fields->count; field++)
        for (const char *const *name = names; *name; name++) {
            if (!has_name(field, *name) || !field->value.length)
                continue;
            if (readings->count == MAX_READINGS)
                return false;
            readings->items[readings->count++] =
                (struct override_variant){.text = field->value, .field = field->name};
        }
    return true;
}

static struct span in_upper_case(struct span text, struct arena *arena)
{
    char *copy = arena_span(arena, text);

    for (size_t i = 0; i < text.length; i++)
        copy[i] = ascii_upper(copy[i]);
    return span_of(copy);
}

/* The value may be a path or a whole URL. */
static struct span path_of(struct span value, struct arena *arena)
{
    struct url url = {0};

    if (!span_starts(value, "/") && !url_parse(value, &url))
        value = url.path;
    value = span_first(value, span_find(value, "?#"));
    return span_starts(value, "/") ? value
                                   : span_of(arena_format(arena, "/%.*s", SPAN_ARGS(value)));
}

static void check_reading(struct request *request, struct override_variant method,
                          struct override_variant path)
{
    struct span field = method.field.length ? method.field : path.field;
    struct facts facts = request_facts(request, NULL);
    struct url url = request->url;

    if (!field.length)
        return;
    if (method.field.length)
        facts.method = in_upper_case(method.text, &request->arena);
    if (!http_is_method(facts.method)) {
        request_fail(request, REASON_BAD_REQUEST, 0, "the method in its override is not a token");
        return;
    }
    if (path.field.length)
        url.path = path_of(path.text, &request->arena);
    facts.url = &url;
    struct decision decision = engine_decide(request->sandbox->policy, &facts);
    if (decision.answer != ANSWER_DENY)
        return;
    request->method = facts.method;
    request->url = url;
    request->decision = decision;
    request->decision.detail =
        arena_format(&request->arena, "as its field %.*s asks", SPAN_ARGS(field));
    request_deny(request, NULL);
}

void overrides_check(struct request *request)
{
    struct override_values methods = {.count = 1}, paths = {.count = 1};

    if (!collect(&request->fields, METHOD_FIELDS, &methods) ||
        !collect(&request->fields, PATH_FIELDS, &paths))
        request_fail(request, REASON_BAD_REQUEST, 0, "it overrides its method or path many times");
    for (size_t i = 0; i < methods.count; i++)
        for (size_t j = 0; j < paths.count && request->stage != STAGE_FAILED; j++)
            check_reading(request, methods.items[i], paths.items[j]);
}
