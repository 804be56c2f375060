#include "rules/path.h"

#include <assert.h>
#include <string.h>

#include "base/buffer.h"
#include "rules/url.h"

/* Decodes each escape, except those of the bytes in `kept`. */
static void decode(struct span path, const char *kept, struct buffer *out)
{
    while (path.length) {
        int byte = url_escape_at(path);
        if (byte < 0)
            buffer_add_byte(out, path.data[0]);
        else if (byte && strchr(kept, byte))
            buffer_format(out, "%%%02X", (unsigned)byte);
        else
            buffer_add_byte(out, (char)byte);
        path = span_after(path, byte < 0 ? 1 : 3);
    }
}

static void normalize(struct span path, struct buffer *out)
{
    decode(path, "/;%", out);
}

static void decode_again(struct span path, struct buffer *out)
{
    struct buffer decoded = {0};

    decode(path, "", &decoded);
    normalize(buffer_span(&decoded), out);
    buffer_free(&decoded);
}

static void decode_slashes(struct span path, struct buffer *out)
{
    decode(path, ";%", out);
}

static void decode_semicolons(struct span path, struct buffer *out)
{
    decode(path, "/%", out);
}

static void merge_slashes(struct span path, struct buffer *out)
{
    for (size_t i = 0; i < path.length; i++)
        if (!i || path.data[i] != '/' || path.data[i - 1] != '/')
            buffer_add_byte(out, path.data[i]);
}

static void drop_parameters(struct span path, struct buffer *out)
{
    while (path.length) {
        struct span kept;
        span_cut(&path, ';', &kept);
        buffer_add_span(out, kept);
        path = span_after(path, span_find(path, "/"));
    }
}

static void stop_at_semicolon(struct span path, struct buffer *out)
{
    buffer_add_span(out, span_first(path, span_find(path, ";")));
}

static void stop_at_query(struct span path, struct buffer *out)
{
    buffer_add_span(out, span_first(path, span_find(path, "?#")));
}

/* "." or "..", perhaps with the white space that some servers trim. */
static bool is_dot_segment(struct span segment)
{
    size_t dots = 0;

    for (size_t i = 0; i < segment.length; i++) {
        if (segment.data[i] == '.')
            dots++;
        else if ((uint8_t)segment.data[i] > ' ')
            return false;
    }
    return dots == 1 || dots == 2;
}

/* Whether two bytes begin an overlong encoding, which lax UTF-8 decoders accept. */
static bool is_overlong(uint8_t lead, uint8_t next)
{
    return (lead & 0xfe) == 0xc0 || (lead == 0xe0 && (next & 0xe0) == 0x80) ||
           (lead == 0xf0 && (next & 0xf0) == 0x80);
}

static const char *find_ambiguity(struct span path)
{
    for (size_t i = 0; i < path.length; i++) {
        if (path.data[i] == '\\')
            return "it has a backslash";
        if (path.data[i] == '\0')
            return "it has a NUL";
        if (i && is_overlong((uint8_t)path.data[i - 1], (uint8_t)path.data[i]))
            return "it has overlong UTF-8";
    }
    while (path.length) {
        struct span segment;
        span_cut(&path, '/', &segment);
        if (is_dot_segment(segment))
            return "it has a dot segment";
    }
    return NULL;
}

static const char *add_variant(struct path_variants *variants, struct arena *arena,
                               struct span path)
{
    for (size_t i = 0; i < variants->count; i++)
        if (span_same(variants->paths[i], path))
            return NULL;
    if (variants->count == PATH_MAX_VARIANTS)
        return "it can be read in too many ways";
    variants->paths[variants->count++] =
        (struct span){.data = arena_span(arena, path), .length = path.length};
    return find_ambiguity(path);
}

const char *path_parse(struct span path, struct arena *arena, struct path_variants *variants)
{
    static void (*const rewrites[])(struct span, struct buffer *) = {
        decode_again,    decode_slashes,    decode_semicolons, merge_slashes,
        drop_parameters, stop_at_semicolon, stop_at_query,
    };

    variants->count = 0;
    if (!span_starts(path, "/")) /* empty, or the asterisk of OPTIONS */
        path = span_of("/");
    if (span_find(path, "%;") == path.length && !span_contains(path, "//")) {
        variants->paths[variants->count++] = path;
        return find_ambiguity(path);
    }
    for (size_t i = 0; i < path.length; i++)
        if (path.data[i] == '%' && url_escape_at(span_after(path, i)) < 0)
            return "it has a percent sign without two hexadecimal digits";

    struct buffer next = {0};
    normalize(path, &next);
    const char *problem = add_variant(variants, arena, buffer_span(&next));
    for (size_t i = 0; !problem && i < variants->count; i++) {
        for (size_t j = 0; !problem && j < COUNT(rewrites); j++) {
            buffer_clear(&next);
            rewrites[j](variants->paths[i], &next);
            problem = add_variant(variants, arena, buffer_span(&next));
        }
    }
    buffer_free(&next);
    return problem;
}

const char *path_parse_pattern(struct span pattern, struct arena *arena,
                               struct path_variants *variants)
{
    if (!span_starts(pattern, "/"))
        return "it must begin with a slash";
    if (pattern.length > PATH_MAX_PATTERN)
        return "it is longer than 1024 bytes";
    if (span_find(pattern, "?#") < pattern.length)
        return "queries and fragments are not matched; leave that part out, and list parameters "
               "under \"query\"";
    if (span_contains(pattern, "***"))
        return "use * within a segment, or ** across segments";

    struct buffer decoded = {0};
    decode(pattern, "*", &decoded);
    struct span plain = buffer_span(&decoded);
    bool unclear = span_find(plain, ";?#") < plain.length || span_contains(plain, "//") ||
                   span_contains(plain, "%2A");
    buffer_free(&decoded);
    if (unclear)
        return "origins disagree on \";\", \"//\" and escaped \"?\", \"#\" or \"*\"; put * there";
    return path_parse(pattern, arena, variants);
}

/*
 * The pattern is run as an NFA, without backtracking. `live[i]` says that the first i bytes of the
 * pattern can match the path so far. Only positions from `first` to `last` can be live.
 */
struct glob_match {
    struct span pattern;
    bool live[PATH_MAX_PATTERN + 1];
    size_t first, last;
};

static void set_live(struct glob_match *match, size_t position)
{
    while (match->last < position)
        match->live[++match->last] = false;
    match->live[position] = true;
}

/* Adds the positions that follow when a star matches nothing. */
static void skip_stars(struct glob_match *match)
{
    for (size_t i = match->first; i <= match->last; i++) {
        struct span rest = span_after(match->pattern, i);
        if (!match->live[i] || !rest.length)
            continue;
        if (rest.data[0] == '*')
            set_live(match, i + 1);
        else if (rest.data[0] == '/' && (span_is(rest, "/**") || span_starts(rest, "/**/")))
            set_live(match, i + 3);
    }
}

static void advance(struct glob_match *match, char c, bool ignore_case)
{
    for (size_t i = match->last + 1; i-- > match->first;) {
        struct span rest = span_after(match->pattern, i);
        if (!match->live[i])
            continue;
        if (rest.length && rest.data[0] == '*') {
            match->live[i] = c != '/' || (rest.length > 1 && rest.data[1] == '*');
            continue;
        }
        match->live[i] = false;
        if (rest.length &&
            (ignore_case ? ascii_lower(rest.data[0]) == ascii_lower(c) : rest.data[0] == c))
            set_live(match, i + 1);
    }
    while (match->first <= match->last && !match->live[match->first])
        match->first++;
}

bool path_matches(struct span pattern, struct span path, bool ignore_case)
{
    struct glob_match match;

    assert(pattern.length <= PATH_MAX_PATTERN);
    match.pattern = pattern;
    match.first = match.last = 0;
    match.live[0] = true;
    skip_stars(&match);
    for (size_t i = 0; i < path.length && match.first <= match.last; i++) {
        advance(&match, path.data[i], ignore_case);
        skip_stars(&match);
    }
    return match.last == pattern.length && match.live[pattern.length];
}

static void strip_git_suffixes(struct span path, struct buffer *out)
{
    if (span_ends(path, "/"))
        path.length--;
    for (bool more = true; more;) {
        struct span segment;
        more = span_cut(&path, '/', &segment);
        /* In a pattern, "*.git" must not become "*". */
        if (segment.length > 4 && segment.data[segment.length - 5] != '*' &&
            span_is_nocase(span_after(segment, segment.length - 4), ".git"))
            segment.length -= 4;
        buffer_add_span(out, segment);
        buffer_add_text(out, more ? "/" : "");
    }
}

bool path_matches_for_deny(struct span pattern, struct span path)
{
    struct buffer bare_pattern = {0}, bare_path = {0};

    if (path_matches(pattern, path, true) ||
        (span_ends(path, "/") && path_matches(pattern, span_first(path, path.length - 1), true)))
        return true;
    strip_git_suffixes(pattern, &bare_pattern);
    strip_git_suffixes(path, &bare_path);
    bool matches = path_matches(buffer_span(&bare_pattern), buffer_span(&bare_path), true);
    buffer_free(&bare_pattern);
    buffer_free(&bare_path);
    return matches;
}
