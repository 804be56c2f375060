#include "rules/query.h"

#include "rules/glob.h"
#include "rules/override_headers.h"

bool query_take_parameter(struct span *rest, struct query_parameter *parameter)
{
    while (rest->length) {
        bool follows_semicolon = rest->data[0] == ';';
        struct span text = span_after(*rest, 1);
        struct span piece = span_first(text, span_find(text, "&;"));

        *rest = span_after(text, piece.length);
        /* To the origins that split only at &, the value goes on past any semicolon. */
        parameter->value = follows_semicolon ? piece : span_first(text, span_find(text, "&"));
        bool has_value = span_cut(&parameter->value, '=', &parameter->name);
        if (has_value || (parameter->name.length && !follows_semicolon))
            return true;
    }
    return false;
}

void query_decode(struct span text, struct buffer *out)
{
    while (text.length) {
        int byte = url_escape_at(text);
        buffer_add_byte(out, (char)(byte >= 0 ? byte : text.data[0] == '+' ? ' ' : text.data[0]));
        text = span_after(text, byte >= 0 ? 3 : 1);
    }
}

/*
 * PHP, Rails and Express read "a[b]" as a part of "a". PHP also drops leading spaces, stops at a
 * NUL, and turns a dot or a space into an underscore.
 */
static bool may_be_read_as(const struct string_list *names, struct buffer *name)
{
    if (globs_match(names, buffer_span(name), true))
        return true;
    struct span text = span_trim(span_of(buffer_text(name)));
    while (span_take(&text, "[") || span_take(&text, "]"))
        ;
    if (globs_match(names, text, true) ||
        globs_match(names, span_first(text, span_find(text, "[].")), true))
        return true;
    for (char *c = (char *)text.data; c < text.data + text.length; c++)
        if (*c == '.' || *c == ' ' || *c == '[')
            *c = '_';
    return globs_match(names, text, true);
}

static bool name_stops_request(const struct string_list *names, struct span name, bool for_deny,
                               struct buffer *decoded)
{
    buffer_clear(decoded);
    query_decode(name, decoded);
    return for_deny ? may_be_read_as(names, decoded)
                    : !globs_match(names, buffer_span(decoded), false);
}

static bool find_in_query(const struct string_list *names, struct span query, bool for_deny,
                          struct span *name)
{
    struct buffer decoded = {0};
    struct span rest = query;
    bool is_found = false;

    for (struct query_parameter parameter; !is_found && query_take_parameter(&rest, &parameter);) {
        *name = parameter.name;
        is_found = name_stops_request(names, *name, for_deny, &decoded);
    }
    /* A denial also covers a name without a value beside a semicolon, as in "?a=1;debug". */
    for (rest = span_after(query, 1); for_deny && !is_found && rest.length;) {
        *name = span_first(rest, span_find(rest, "&;"));
        rest = span_after(rest, name->length + 1);
        is_found = name->length && !span_contains(*name, "=") &&
                   name_stops_request(names, *name, true, &decoded);
    }
    buffer_free(&decoded);
    return is_found;
}

bool query_has_too_many(struct span query)
{
    size_t count = 0;

    for (size_t i = 0; i < query.length; i++)
        count += query.data[i] == '&' || query.data[i] == ';';
    return count >= QUERY_MAX_PARAMETERS;
}

bool query_stops_request(const struct string_list *names, const struct facts *facts, bool for_deny,
                         struct span *name)
{
    *name = (struct span){0};
    return query_has_too_many(facts->url->query) || overrides_have_query(facts->overrides) ||
           find_in_query(names, facts->url->query, for_deny, name);
}
