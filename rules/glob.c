#include "rules/glob.h"

static bool is_same(struct span a, struct span b, bool ignore_case)
{
    return (ignore_case ? span_same_nocase : span_same)(a, b);
}

/* Takes the text up to the end of the first occurrence of `part`, which is not empty. */
static bool take_through(struct span *text, struct span part, bool ignore_case)
{
    if (!ignore_case) {
        const char *found =
            text->length ? memmem(text->data, text->length, part.data, part.length) : NULL;
        if (found)
            *text = span_after(*text, (size_t)(found - text->data) + part.length);
        return found;
    }
    for (; text->length >= part.length; *text = span_after(*text, 1))
        if (ascii_lower(text->data[0]) == ascii_lower(part.data[0]) &&
            span_same_nocase(span_first(*text, part.length), part)) {
            *text = span_after(*text, part.length);
            return true;
        }
    return false;
}

bool glob_matches(struct span glob, struct span text, bool ignore_case)
{
    struct span part;

    if (!span_cut(&glob, '*', &part))
        return is_same(part, text, ignore_case);
    if (!is_same(part, span_first(text, part.length), ignore_case))
        return false;
    text = span_after(text, part.length);
    while (span_cut(&glob, '*', &part))
        if (part.length && !take_through(&text, part, ignore_case))
            return false;
    return text.length >= part.length &&
           is_same(part, span_after(text, text.length - part.length), ignore_case);
}

bool globs_match(const struct string_list *globs, struct span text, bool ignore_case)
{
    for (size_t i = 0; i < globs->count; i++)
        if (glob_matches(globs->items[i], text, ignore_case))
            return true;
    return false;
}
