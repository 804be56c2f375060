/* A GraphQL document, the JSON that carries one, or the query of a URL. */
#include "rules/body/reader.h"
#include "tests/fuzz/fuzz.h"

static bool read_field(const void *media_type, const char *name, struct buffer *out)
{
    bool is_present = span_is_nocase(span_of(name), "Content-Type");

    buffer_add_text(out, is_present ? media_type : "");
    return is_present;
}

/* With a media type, the text is sent as a body, and otherwise as the URL's query. */
static const struct body_reading *read_request(const struct policy *policy, const char *media_type,
                                               struct span text, struct arena *arena)
{
    struct url url;

    REQUIRE(!url_parse(span_of("https://a.test/graphql"), &url));
    url.query = media_type ? span_of("") : text;
    struct facts facts = {
        .url = &url, .method = span_of("POST"), .read_field = read_field, .fields = media_type};
    const struct body_reading *reading =
        &body_read_whole(policy, &facts, media_type ? text : span_of(""), arena)
             ->readings[FORMAT_GRAPHQL];

    REQUIRE(fuzz_is_printable(span_of(reading->problem)));
    REQUIRE(reading->problem || reading->applies == (reading->count > 0));
    return reading;
}

static void require_same(const struct body_reading *a, const struct body_reading *b)
{
    REQUIRE(!b->problem && a->count == b->count);
    for (size_t i = 0; i < a->count; i++)
        REQUIRE(a->items[i].kind == b->items[i].kind &&
                strcmp(a->items[i].name, b->items[i].name) == 0);
}

static void check_envelopes(const struct policy *policy, struct span document,
                            const struct body_reading *reading, struct arena *arena)
{
    struct buffer text = {0};

    buffer_add_text(&text, "?query=");
    buffer_add_escaped(&text, document, "%&;+#");
    require_same(reading, read_request(policy, NULL, buffer_span(&text), arena));

    buffer_clear(&text);
    buffer_add_text(&text, "[{\"query\":\"");
    for (const char *c = document.data; c < document.data + document.length; c++)
        if ((uint8_t)*c < ' ' || *c == '"' || *c == '\\')
            buffer_format(&text, "\\u%04x", (unsigned)*c);
        else
            buffer_add_byte(&text, *c);
    buffer_add_text(&text, "\"}]");
    require_same(reading, read_request(policy, "application/json", buffer_span(&text), arena));
    buffer_free(&text);
}

/* No document that passes leaves a string, a comment or a bracket open. */
static void check_appending(const struct policy *policy, struct span document, struct arena *arena)
{
    const char *longer = arena_format(arena, "%.*s\nmutation{appended}", SPAN_ARGS(document));
    const struct body_reading *reading =
        read_request(policy, "application/graphql", span_of(longer), arena);
    bool is_found = false;

    for (size_t i = 0; i < reading->count; i++)
        is_found |= reading->items[i].kind == ITEM_MUTATION &&
                    strcmp(reading->items[i].name, "appended") == 0;
    REQUIRE(!reading->problem && is_found);
}

bool fuzz_graphql(struct span input)
{
    struct snapshot snapshot = {0};
    struct arena arena = {0};
    struct error error;

    fuzz_add_file(&snapshot, span_of("main"), span_of("allow: [{host: a.test, graphql: {}}]"));
    struct policy *policy =
        policy_load(&(struct policy_sources){.file = "main", .snapshot = &snapshot}, &error);
    REQUIRE(policy);
    const struct body_reading *reading = read_request(policy, "application/graphql", input, &arena);
    if (reading->problem) {
        reading = read_request(policy, span_starts(input, "?") ? NULL : "application/json", input,
                               &arena);
    } else if (reading->applies) {
        check_envelopes(policy, input, reading, &arena);
        check_appending(policy, input, &arena);
    }
    bool accepted = reading->applies && !reading->problem;
    arena_free(&arena);
    policy_unref(policy);
    buffer_free(&snapshot.files);
    return accepted;
}
