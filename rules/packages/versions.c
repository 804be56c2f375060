#include "rules/packages/versions.h"

#include <string.h>

bool versions_relate(int comparison, unsigned relation)
{
    return relation & (comparison < 0 ? BELOW : comparison ? ABOVE : EQUAL);
}

static bool is_of_same_release(const char *a, const char *b)
{
    return span_same(span_first(span_of(a), strcspn(a, "-+")),
                     span_first(span_of(b), strcspn(b, "-+")));
}

bool versions_contain(const struct versioning *versioning, const struct version_range *range,
                      const char *version, bool for_deny)
{
    bool is_excluded_prerelease =
        !for_deny && versioning->excludes_prereleases && versioning->is_prerelease(version);
    bool holds = true, is_named = !is_excluded_prerelease;

    if (!range->count || (for_deny && !versioning->is_valid(version)))
        return true;
    for (size_t i = 0; i < range->count; i++) {
        const struct bound *bound = &range->bounds[i];
        if (i && bound->begins_alternative) {
            if (holds && is_named)
                return true;
            holds = true;
            is_named = !is_excluded_prerelease;
        }
        holds = holds && (versioning->satisfies
                              ? versioning->satisfies(version, bound, for_deny)
                              : versions_relate(versioning->compare(version, bound->version),
                                                bound->relation));
        is_named |= is_excluded_prerelease && versioning->is_prerelease(bound->version) &&
                    !span_ends(span_of(bound->version), "-0") &&
                    is_of_same_release(version, bound->version);
    }
    return holds && is_named;
}

void versions_add(struct version_range *range, struct arena *arena, unsigned relation,
                  const char *version)
{
    *ARENA_PUSH(arena, range->bounds, range->count) =
        (struct bound){.relation = relation, .version = version};
}

unsigned versions_take_relation(struct span *text)
{
    static const struct {
        const char *sign;
        unsigned relation;
    } signs[] = {
        {.sign = "<=", .relation = BELOW | EQUAL}, {.sign = ">=", .relation = ABOVE | EQUAL},
        {.sign = "!=", .relation = BELOW | ABOVE}, {.sign = "==", .relation = EQUAL},
        {.sign = "<<", .relation = BELOW},         {.sign = ">>", .relation = ABOVE},
        {.sign = "<", .relation = BELOW},          {.sign = ">", .relation = ABOVE},
        {.sign = "=", .relation = EQUAL}};

    for (size_t i = 0; i < COUNT(signs); i++) {
        if (span_take(text, signs[i].sign)) {
            *text = span_trim(*text);
            return signs[i].relation;
        }
    }
    return 0;
}

bool versions_parse_plain(struct span text, struct arena *arena, struct version_range *range)
{
    for (bool is_first = true; (text = span_trim(text)).length;) {
        unsigned relation = versions_take_relation(&text);
        struct span version = span_first(text, span_find(text, " ,|"));
        if (!version.length || span_find(version, "<>=") < version.length)
            return false;
        versions_add(range, arena, relation ? relation : EQUAL, arena_span(arena, version));
        range->bounds[range->count - 1].begins_alternative = is_first;
        text = span_trim(span_after(text, version.length));
        is_first = span_take(&text, "||") || span_take(&text, "|");
        span_take(&text, ",");
    }
    return range->count;
}

struct span versions_take_digits(struct span *text)
{
    size_t count = 0;

    while (span_take(text, "0"))
        ;
    while (count < text->length && ascii_is_digit(text->data[count]))
        count++;
    struct span digits = span_first(*text, count);
    *text = span_after(*text, count);
    return digits;
}

int versions_compare_text(struct span a, struct span b)
{
    size_t shared = a.length < b.length ? a.length : b.length;
    int order = shared ? memcmp(a.data, b.data, shared) : 0;

    return order ? order : (a.length > b.length) - (a.length < b.length);
}

int versions_compare_digits(struct span a, struct span b)
{
    return a.length != b.length ? (a.length > b.length ? 1 : -1) : versions_compare_text(a, b);
}
