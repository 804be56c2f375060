/* A URL and, on a second line, a path pattern. */
#include "rules/path.h"
#include "rules/path_patterns.h"
#include "tests/fuzz/fuzz.h"

static void check_spelling(const struct url *url, struct arena *arena)
{
    char authority[AUTHORITY_TEXT];
    struct url again;

    fuzz_require_normal(&url->host);
    REQUIRE(
        !url_parse(span_of(arena_format(arena, "%s://%s%.*s%.*s", scheme_name(url->scheme),
                                        host_format(&url->host, url_unusual_port(url), authority),
                                        SPAN_ARGS(url->path), SPAN_ARGS(url->query))),
                   &again));
    REQUIRE(again.scheme == url->scheme && again.port == url->port);
    REQUIRE(host_equal(&again.host, &url->host));
    REQUIRE(span_same(again.path, url->path) && span_same(again.query, url->query));
}

/* The normal form is its own, and no reading can lead out of a folder. */
static void check_variants(const struct path_variants *variants, struct arena *arena)
{
    struct path_variants again;

    REQUIRE(!path_parse(variants->paths[0], arena, &again));
    REQUIRE(span_same(again.paths[0], variants->paths[0]));
    for (size_t i = 0; i < variants->count; i++) {
        struct span path = variants->paths[i];
        REQUIRE(span_starts(path, "/") && !memchr(path.data, '\0', path.length));
        REQUIRE(!span_contains(path, "/../") && !span_ends(path, "/.."));
        REQUIRE(!span_contains(path, "\\"));
    }
}

/* What an allow rule matches, the same denial does. */
static void check_pattern(struct span pattern, const struct path_variants *variants,
                          struct arena *arena)
{
    struct path_variants patterns;

    if (path_parse_pattern(pattern, arena, &patterns))
        return;
    for (size_t i = 0; i < patterns.count; i++) {
        bool is_loose = path_matches_for_deny(patterns.paths[i], variants->paths[0]);
        REQUIRE(is_loose || !path_matches(patterns.paths[i], variants->paths[0], false));
    }
}

/* A pattern that is learnt from a path loads, and allows that path. */
static void check_patterns(struct span path, const struct path_variants *variants,
                           struct arena *arena)
{
    struct path_patterns learned = {.method = "GET"};
    struct path_variants patterns;

    path_patterns_add(&learned, path, arena);
    REQUIRE(learned.path_count == 1);
    REQUIRE(!path_parse_pattern(span_of(learned.paths[0]), arena, &patterns));
    for (size_t i = 0; i < variants->count; i++)
        REQUIRE(path_matches(patterns.paths[0], variants->paths[i], false));
}

bool fuzz_url(struct span input)
{
    struct arena arena = {0};
    struct buffer resolved = {0};
    struct path_variants variants;
    struct span text;
    struct url url;

    span_cut(&input, '\n', &text);
    url_resolve("https://a.test/b/c/", text, &resolved);
    REQUIRE(span_contains(buffer_span(&resolved), ":"));
    buffer_free(&resolved);
    if (url_parse(text, &url))
        return false;
    check_spelling(&url, &arena);
    bool is_clear = !path_parse(url.path, &arena, &variants);
    if (is_clear) {
        check_variants(&variants, &arena);
        check_pattern(span_first(input, span_find(input, "\n")), &variants, &arena);
        check_patterns(url.path, &variants, &arena);
    }
    arena_free(&arena);
    return is_clear;
}
