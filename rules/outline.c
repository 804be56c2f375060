#include "rules/outline.h"

#include <string.h>

#include "rules/path.h"
#include "rules/policy.h"
#include "rules/yaml/write.h"

enum {
    MAX_PATTERN = 200,
    SHORTEST_HASH = 12
};

#define DIGITS "0123456789"
#define CAPITALS "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

static bool is_made_of(struct span text, const char *set)
{
    for (size_t i = 0; i < text.length; i++)
        if (span_find((struct span){.data = text.data + i, .length = 1}, set))
            return false;
    return text.length;
}

bool outline_can_name(struct span method)
{
    return is_made_of(method, CAPITALS DIGITS "-") && method.length <= RULE_MAX_METHOD &&
           !span_is(method, "CONNECT");
}

/* A number, a hash or a UUID, which is likely to be another one next time. */
static bool is_identifier(struct span segment)
{
    return is_made_of(segment, DIGITS) ||
           (segment.length >= SHORTEST_HASH && is_made_of(segment, DIGITS "abcdefABCDEF-"));
}

#define TAME CAPITALS DIGITS "abcdefghijklmnopqrstuvwxyz._-~@+=,:"

/* Under every reading that an origin might give it. */
static bool is_one_segment(struct span segment)
{
    static const char *const breaks[] = {";", "%2f", "%25", "%3b", "%3f", "%23"};

    for (size_t i = 0; i < COUNT(breaks); i++)
        if (span_contains_nocase(segment, breaks[i]))
            return false;
    return segment.length;
}

static void make_pattern(struct span path, struct buffer *out)
{
    struct span rest = span_after(path, 1), segment;

    for (bool has_more = true; has_more;) {
        has_more = span_cut(&rest, '/', &segment);
        buffer_add_byte(out, '/');
        bool is_tame = is_made_of(segment, TAME) || (!segment.length && !has_more);
        if (buffer_length(out) + segment.length > MAX_PATTERN ||
            (!is_tame && !is_one_segment(segment))) {
            buffer_add_text(out, "**");
            return;
        }
        buffer_add_span(out, !is_tame || is_identifier(segment) ? span_of("*") : segment);
    }
}

/* The whole segments that both begin with, short of any "**". */
static struct span common_folder(struct span a, struct span b)
{
    size_t length = 0;
    struct span first, second;

    for (struct span x = span_after(a, 1), y = span_after(b, 1); x.length && y.length;
         length += 1 + first.length) {
        span_cut(&x, '/', &first);
        span_cut(&y, '/', &second);
        if (!span_same(first, second) || span_is(first, "**"))
            break;
    }
    return span_first(a, length);
}

static void add_pattern(struct outline *outline, struct span pattern, struct arena *arena)
{
    for (size_t i = 0; i < outline->path_count; i++)
        if (span_is(pattern, outline->paths[i]))
            return;
    if (!outline->is_folder && outline->path_count < OUTLINE_MAX_PATHS) {
        outline->paths[outline->path_count++] = arena_span(arena, pattern);
        return;
    }
    for (size_t i = 0; i < outline->path_count; i++)
        pattern = common_folder(pattern, span_of(outline->paths[i]));
    if (!outline->is_folder || strlen(outline->paths[0]) != pattern.length + strlen("/**"))
        outline->paths[0] = arena_format(arena, "%.*s/**", SPAN_ARGS(pattern));
    outline->path_count = 1;
    outline->is_folder = true;
    outline->has_any_path = !pattern.length;
}

void outline_add(struct outline *outline, struct span path, struct arena *arena)
{
    struct arena scratch = {0};
    struct buffer pattern = {0};
    struct readings readings;

    outline->count++;
    path = path.length ? path : span_of("/");
    /* Any rule with paths would refuse an ambiguous one. */
    outline->has_any_path |= !span_starts(path, "/") || path_read(path, &scratch, &readings);
    if (!outline->has_any_path) {
        make_pattern(path, &pattern);
        add_pattern(outline, buffer_span(&pattern), arena);
    }
    buffer_free(&pattern);
    arena_free(&scratch);
}

void outline_write(const struct outline *outline, struct buffer *out)
{
    buffer_add_text(out, ", methods: [");
    yaml_add_text(out, outline->method, true);
    for (size_t i = 0; !outline->has_any_path && i < outline->path_count; i++) {
        buffer_add_text(out, i ? ", " : "], paths: [");
        yaml_add_text(out, outline->paths[i], true);
    }
    buffer_add_byte(out, ']');
}
