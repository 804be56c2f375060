/*
 * Python's versions and specifiers. Versions that predate PEP 440 sort first, as in old setuptools.
 */
#include <string.h>

#include "base/buffer.h"
#include "rules/packages/versions.h"

/* A part that may be absent. Its digits have no leading zeros. */
struct version_part {
    int kind; /* 0 if absent; for a pre-release, 1 to 3 for a, b and rc */
    struct span digits;
};

struct version {
    char text[VERSION_MAX_TEXT + 1]; /* in lower case; the spans point here */
    struct span epoch, release, local;
    struct version_part pre, post, dev;
};

static bool take_separator(struct span *text)
{
    return span_take(text, ".") || span_take(text, "-") || span_take(text, "_");
}

static bool starts_with_digit(struct span text)
{
    return text.length && ascii_is_digit(text.data[0]);
}

/* Each label begins with the digit of its kind. */
static struct version_part take_part(struct span *text, const char *const *labels)
{
    struct span rest = *text;

    take_separator(&rest);
    while (*labels && !span_take(&rest, *labels + 1))
        labels++;
    if (!*labels)
        return (struct version_part){0};
    *text = rest;
    if (take_separator(&rest) && (starts_with_digit(rest) || !rest.length))
        *text = rest;
    return (struct version_part){.kind = **labels - '0', .digits = versions_take_digits(text)};
}

static bool is_local(struct span text)
{
    for (size_t i = 0; i < text.length; i++)
        if (!ascii_is_alnum(text.data[i]) &&
            (!i || i + 1 == text.length || !strchr("._-", text.data[i])))
            return false;
    return text.length;
}

static bool parse(const char *given, struct version *version)
{
    struct span text = span_first(span_trim(span_of(given)), VERSION_MAX_TEXT);

    *version = (struct version){0};
    for (size_t i = 0; i < text.length; i++)
        version->text[i] = ascii_lower(text.data[i]);
    text = span_of(version->text);
    span_take(&text, "v");
    if (span_contains(text, "!") && starts_with_digit(text)) {
        version->epoch = versions_take_digits(&text);
        if (!span_take(&text, "!"))
            return false;
    }
    if (!starts_with_digit(version->release = text))
        return false;
    do
        versions_take_digits(&text);
    while (starts_with_digit(span_after(text, 1)) && span_take(&text, "."));
    version->release.length -= text.length;
    version->pre = take_part(&text, (const char *[]){"1alpha", "1a", "2beta", "2b", "3preview",
                                                     "3pre", "3rc", "3c", NULL});
    version->post = starts_with_digit(span_after(text, 1)) && span_take(&text, "-")
                        ? (struct version_part){.kind = 1, .digits = versions_take_digits(&text)}
                        : take_part(&text, (const char *[]){"1post", "1rev", "1r", NULL});
    version->dev = take_part(&text, (const char *[]){"1dev", NULL});
    return span_take(&text, "+") ? is_local(version->local = text) : !text.length;
}

/* With `as_prefix`, compares only as many numbers as `b` has. */
static int compare_releases(const struct version *a, const struct version *b, bool as_prefix)
{
    struct span one = a->release, other = b->release;
    int order = versions_compare_digits(a->epoch, b->epoch);

    while (!order && (other.length || (one.length && !as_prefix))) {
        struct span first = versions_take_digits(&one);
        order = versions_compare_digits(first, versions_take_digits(&other));
        span_take(&one, ".");
        span_take(&other, ".");
    }
    return order;
}

static int compare_parts(struct version_part a, struct version_part b, int absent_a, int absent_b)
{
    int order = (a.kind ? a.kind : absent_a) - (b.kind ? b.kind : absent_b);

    return order ? order : versions_compare_digits(a.digits, b.digits);
}

/* 1.0.dev1 comes before 1.0a1, and any other version without a pre-release after it. */
static int rank_without_pre(const struct version *version)
{
    return version->dev.kind && !version->post.kind ? -1 : 4;
}

static int compare_public(const struct version *a, const struct version *b)
{
    int order = compare_releases(a, b, false);

    order = order ? order : compare_parts(a->pre, b->pre, rank_without_pre(a), rank_without_pre(b));
    order = order ? order : compare_parts(a->post, b->post, 0, 0);
    return order ? order : compare_parts(a->dev, b->dev, 2, 2);
}

static int compare_locals(struct span a, struct span b)
{
    int order = 0;

    while (!order && a.length && b.length) {
        struct span one = span_first(a, span_find(a, "._-")),
                    other = span_first(b, span_find(b, "._-"));
        struct span after_one = one, after_other = other;
        struct span digits = versions_take_digits(&after_one),
                    other_digits = versions_take_digits(&after_other);
        order = !after_one.length && !after_other.length
                    ? versions_compare_digits(digits, other_digits)
                : after_one.length && after_other.length ? versions_compare_text(one, other)
                : after_one.length                       ? -1
                                                         : 1;
        a = span_after(a, one.length + 1);
        b = span_after(b, other.length + 1);
    }
    return order ? order : (a.length > 0) - (b.length > 0);
}

/* A word before "final" marks a pre-release, and takes the zeros and hyphens before it away. */
static void add_legacy_word(struct buffer *key, struct span word)
{
    static const char *const trailers[] = {"*final-\1", "00000000\1"};

    word = span_is(word, "pre") || span_is(word, "preview") || span_is(word, "rc") ? span_of("c")
           : span_is(word, "dev")                                                  ? span_of("@")
           : span_is(word, "-") ? span_of("final-")
                                : word;
    for (size_t i = versions_compare_text(word, span_of("final")) >= 0; i < COUNT(trailers); i++)
        while (span_ends(buffer_span(key), trailers[i]))
            key->end -= strlen(trailers[i]);
    buffer_format(key, "*%.*s\1", SPAN_ARGS(word));
}

static void make_legacy_key(struct span text, struct buffer *key)
{
    while (text.length) {
        size_t length = 1;
        bool is_word = text.data[0] >= 'a' && text.data[0] <= 'z';
        if (starts_with_digit(text)) {
            struct span digits = versions_take_digits(&text);
            buffer_format(key, "%.*s%.*s\1", digits.length < 8 ? 8 - (int)digits.length : 0,
                          "00000000", SPAN_ARGS(digits));
            continue;
        }
        while (is_word && length < text.length && text.data[length] >= 'a' &&
               text.data[length] <= 'z')
            length++;
        if (text.data[0] != '.')
            add_legacy_word(key, span_first(text, length));
        text = span_after(text, length);
    }
    add_legacy_word(key, span_of("final"));
}

static int compare(const char *a, const char *b)
{
    struct version one, other;
    bool is_modern = parse(a, &one), other_is_modern = parse(b, &other);
    struct buffer keys[2] = {0};

    if (is_modern && other_is_modern) {
        int order = compare_public(&one, &other);
        return order ? order : compare_locals(one.local, other.local);
    }
    if (is_modern || other_is_modern)
        return is_modern ? 1 : -1;
    make_legacy_key(span_of(one.text), &keys[0]);
    make_legacy_key(span_of(other.text), &keys[1]);
    int order = versions_compare_text(buffer_span(&keys[0]), buffer_span(&keys[1]));
    buffer_free(&keys[0]);
    buffer_free(&keys[1]);
    return order;
}

static bool is_valid(const char *text)
{
    return parse(text, &(struct version){0});
}

static bool is_prerelease(const char *text)
{
    struct version version;

    return parse(text, &version) && (version.pre.kind || version.dev.kind);
}

/* To an installer, <2 leaves out 2rc1 and >2 leaves out 2.post1. A denial goes by order alone. */
static bool satisfies(const char *text, const struct bound *bound, bool for_deny)
{
    struct version version, limit;

    if (bound->relation & AS_TEXT)
        return span_is_nocase(span_of(text), bound->version);
    if (!parse(text, &version) || !parse(bound->version, &limit))
        return versions_relate(compare(text, bound->version), bound->relation);
    if (bound->relation & PREFIX)
        return versions_relate(compare_releases(&version, &limit, true), bound->relation);
    bool is_near = !for_deny && !compare_releases(&version, &limit, false);
    if (is_near &&
        ((bound->relation == BELOW && is_prerelease(text) && !is_prerelease(bound->version)) ||
         (bound->relation == ABOVE && version.post.kind && !limit.post.kind)))
        return false;
    return versions_relate(limit.local.length ? compare(text, bound->version)
                                              : compare_public(&version, &limit),
                           bound->relation);
}

static bool add_specifier(struct span text, struct arena *arena, struct version_range *range)
{
    bool is_text = span_take(&text, "==="), is_compatible = !is_text && span_take(&text, "~=");
    bool is_single = span_starts(text, "=") && !span_starts(text, "==");
    unsigned relation = is_text         ? EQUAL | AS_TEXT
                        : is_compatible ? ABOVE | EQUAL
                                        : versions_take_relation(&text);
    struct version version;

    text = span_trim(text);
    if (span_ends(text, ".*") && (relation == EQUAL || relation == (BELOW | ABOVE))) {
        text.length -= 2;
        relation |= PREFIX;
    }
    versions_add(range, arena, relation, arena_span(arena, text));
    if (!relation || is_single || !text.length ||
        (!is_text && !parse(arena_span(arena, text), &version)))
        return false;
    if (!is_compatible)
        return true;
    const char *dot = memrchr(version.release.data, '.', version.release.length);
    if (dot)
        versions_add(range, arena, EQUAL | PREFIX,
                     arena_copy(arena, version.text, (size_t)(dot - version.text)));
    return dot;
}

static bool parse_range(struct span text, struct arena *arena, struct version_range *range)
{
    struct span specifier;

    for (bool more = true; more;) {
        more = span_cut(&text, ',', &specifier);
        if (!add_specifier(span_trim(specifier), arena, range))
            return false;
    }
    return true;
}

const struct versioning PEP440 = {.compare = compare,
                                  .is_valid = is_valid,
                                  .parse_range = parse_range,
                                  .satisfies = satisfies,
                                  .is_prerelease = is_prerelease};
