/* The body of an MCP request. Jansson is the second opinion on what it calls. */
#include <jansson.h>

#include "rules/body/reader.h"
#include "tests/fuzz/fuzz.h"

static bool read_field(const void *fields, const char *name, struct buffer *out)
{
    bool is_present = span_is_nocase(span_of(name), "Accept");

    (void)fields;
    buffer_add_text(out, is_present ? "application/json, text/event-stream" : "");
    return is_present;
}

static json_t *parse(struct span text)
{
    return json_loadb(text.data, text.length, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
}

static size_t count_messages(const json_t *document)
{
    return json_is_array(document) ? json_array_size(document) : 1;
}

static const json_t *message_at(const json_t *document, size_t index)
{
    return json_is_array(document) ? json_array_get(document, index) : document;
}

static void check_items(const struct body_reading *reading, const json_t *document)
{
    REQUIRE(reading->count == count_messages(document));
    for (size_t i = 0; i < reading->count; i++) {
        const json_t *message = message_at(document, i);
        const char *method = json_string_value(json_object_get(message, "method"));
        const char *tool =
            json_string_value(json_object_get(json_object_get(message, "params"), "name"));
        bool is_call = span_is(span_of(method), "tools/call");
        REQUIRE(is_call == (reading->items[i].kind == ITEM_TOOL));
        REQUIRE(span_is(span_of(is_call  ? tool
                                : method ? method
                                         : "response"),
                        reading->items[i].name));
    }
}

/* Each call that has an id gets an error with that id, in order. */
static void check_answers(const json_t *document, const json_t *answers)
{
    size_t count = 0;

    for (size_t i = 0; i < count_messages(document); i++) {
        const json_t *message = message_at(document, i), *id = json_object_get(message, "id");
        if (id && !json_is_null(id) && json_object_get(message, "method"))
            REQUIRE(json_equal(id, json_object_get(message_at(answers, count++), "id")));
    }
    REQUIRE(count == count_messages(answers) && json_is_array(document) == json_is_array(answers));
}

static void check_refusal(const struct body_facts *body, const json_t *document)
{
    static const struct refusal_words words = {.sentence = "add \"it\"", .cause = "it"};
    struct buffer text = {0};
    json_error_t error;

    if (body_write_refusal(body, &words, &text)) {
        json_t *answers =
            json_loads(buffer_text(&text), JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &error);
        REQUIRE(fuzz_is_printable(span_first(buffer_span(&text), buffer_length(&text) - 1)));
        REQUIRE(answers || json_error_code(&error) == json_error_numeric_overflow);
        if (document)
            check_answers(document, answers);
        json_decref(answers);
    }
    buffer_free(&text);
}

/* What the log gives back of a reading is either all of it or nothing. */
static void check_log(const struct body_facts *body, struct arena *arena)
{
    const struct body_reading *reading = &body->readings[FORMAT_MCP];
    const char *matched = body_facts_to_log(body, arena);
    const struct body_reading *logged = &body_facts_from_log(matched, arena)->readings[FORMAT_MCP];

    REQUIRE(fuzz_is_printable(span_of(matched)));
    for (size_t i = 0; !logged->is_unknown && i < reading->count; i++) {
        bool is_found = false;
        for (size_t j = 0; j < logged->count; j++)
            is_found |= logged->items[j].kind == reading->items[i].kind &&
                        strcmp(logged->items[j].name, reading->items[i].name) == 0;
        REQUIRE(is_found);
    }
}

bool fuzz_mcp(struct span input)
{
    struct snapshot snapshot = {0};
    struct arena arena = {0};
    struct url url;
    struct facts facts = {.url = &url, .method = span_of("POST"), .read_field = read_field};

    fuzz_add_file(&snapshot, span_of("main"), span_of("allow: [{host: a.test, mcp: {}}]"));
    struct policy *policy = policy_load(
        &(struct policy_sources){.file = "main", .snapshot = &snapshot}, &(struct error){0});
    REQUIRE(policy && !url_parse(span_of("https://a.test/mcp"), &url));
    const struct body_facts *body = body_read_whole(policy, &facts, input, &arena);
    const struct body_reading *reading = &body->readings[FORMAT_MCP];
    bool is_accepted = reading->applies && !reading->problem;
    json_t *document = is_accepted ? parse(input) : NULL; /* NULL if a number overflows, too */

    REQUIRE(fuzz_is_printable(span_of(reading->problem)));
    if (document)
        check_items(reading, document);
    check_refusal(body, document);
    check_log(body, &arena);
    json_decref(document);
    arena_free(&arena);
    policy_unref(policy);
    buffer_free(&snapshot.files);
    return is_accepted;
}
