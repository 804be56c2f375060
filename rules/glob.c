#include "rules/glob.h"

static bool is_same(struct span a, struct span b, bool ignore_case)
{
    return (ignore_case ? span_same_nocase : span_same)(a, b);
}

/* Horspool's algorithm, since the C library has no memmem() that ignores case. */
static const char *find_nocase(struct span text, struct span part)
{
    size_t last = part.length - 1, longest = part.length < UINT8_MAX ? part.length : UINT8_MAX;
    uint8_t shifts[UINT8_MAX + 1];

    memset(shifts, (int)longest, sizeof(shifts));
    for (size_t i = part.length - longest; i < last; i++) {
        shifts[(uint8_t)ascii_lower(part.data[i])] = (uint8_t)(last - i);
        shifts[(uint8_t)ascii_upper(part.data[i])] = (uint8_t)(last - i);
    }
    for (size_t i = 0; i + last < text.length; i += shifts[(uint8_t)text.data[i + last]])
        if (ascii_lower(text.data[i + last]) == ascii_lower(part.data[last]) &&
            span_same_nocase(span_first(span_after(text, i), last), span_first(part, last)))
            return text.data + i;
    return NULL;
}

/* Returns the first occurrence of `part`, or NULL. */
static const char *find(struct span text, struct span part, bool ignore_case)
{
    if (text.length < part.length)
        return NULL;
    return ignore_case ? find_nocase(text, part)
                       : memmem(text.data, text.length, part.data, part.length);
}

/* Matches what is before the first star and after the last, and takes it off glob and text. */
static bool take_ends(struct glob_search *search)
{
    struct span first, text = search->text;

    if (!span_cut(&search->glob, '*', &first))
        return is_same(first, text, search->ignore_case);
    struct span last = span_take_last(&search->glob, '*');
    if (text.length < first.length + last.length)
        return false;
    search->text = span_after(span_first(text, text.length - last.length), first.length);
    return is_same(first, span_first(text, first.length), search->ignore_case) &&
           is_same(last, span_after(text, text.length - last.length), search->ignore_case);
}

enum truth glob_search_step(struct glob_search *search, size_t count)
{
    if (!search->has_begun && !take_ends(search))
        return NO;
    search->has_begun = true;

    for (struct span rest = search->glob, part; rest.length; search->glob = rest) {
        span_cut(&rest, '*', &part);
        if (!part.length)
            continue;
        struct span window = span_first(search->text, count + part.length);
        const char *found = find(window, part, search->ignore_case);
        if (!found && window.length == search->text.length)
            return NO;
        if (!found) {
            search->text = span_after(search->text, count + 1);
            return UNKNOWN;
        }
        count -= (size_t)(found - window.data);
        search->text = span_after(search->text, (size_t)(found - window.data) + part.length);
    }
    return YES;
}

bool glob_matches(struct span glob, struct span text, bool ignore_case)
{
    struct glob_search search = {.glob = glob, .text = text, .ignore_case = ignore_case};

    return glob_search_step(&search, text.length) == YES;
}

bool globs_match(const struct string_list *globs, struct span text, bool ignore_case)
{
    for (size_t i = 0; i < globs->count; i++)
        if (glob_matches(globs->items[i], text, ignore_case))
            return true;
    return false;
}
