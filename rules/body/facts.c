#include "rules/body/facts.h"

enum {
    MANY_ITEMS = 16,
    MAX_SHOWN_NAME = 100,
    MAX_LOGGED_ITEMS = 1000, /* with those that repeat */
    MAX_LOGGED = 1024,       /* bytes, after which no further item is added */
};

/* clang-format off */
const struct item_kind_info ITEM_KINDS[ITEM_KIND_COUNT] = {
    [ITEM_JSON_VALUE] = {.format = FORMAT_JSON},
    [ITEM_QUERY] = {.format = FORMAT_GRAPHQL, .code = "query", .always_passes = true,
        .words = "it has the query "},
    [ITEM_MUTATION] = {.format = FORMAT_GRAPHQL, .key = "mutations", .code = "mutation",
        .words = "it has the mutation "},
    [ITEM_SUBSCRIPTION] = {.format = FORMAT_GRAPHQL, .key = "subscriptions", .code = "subscription",
        .words = "it has the subscription "},
    [ITEM_TOOL] = {.format = FORMAT_MCP, .key = "tools", .code = "tool",
        .words = "it calls the tool "},
    [ITEM_MCP_METHOD] = {.format = FORMAT_MCP, .code = "mcp", .always_passes = true,
        .words = "it calls the MCP method "},
    [ITEM_OTHER_METHOD] = {.format = FORMAT_MCP, .key = "methods", .code = "method",
        .words = "it calls the method "},
    [ITEM_REF_UPDATE] = {.format = FORMAT_PUSH, .code = "ref", .words = "it updates "},
    [ITEM_REF_DELETE] = {.format = FORMAT_PUSH, .code = "delete", .words = "it deletes "},
    [ITEM_LFS_OPERATION] = {.format = FORMAT_LFS, .code = "lfs", .words = "it is a Git LFS "},
};
/* clang-format on */

const char *const FORMAT_KEYS[FORMAT_COUNT] = {[FORMAT_JSON] = "json",
                                               [FORMAT_GRAPHQL] = "graphql",
                                               [FORMAT_MCP] = "mcp",
                                               [FORMAT_PUSH] = "refs"};

struct body_item *body_reading_add(struct body_reading *reading, enum item_kind kind,
                                   struct span name, struct arena *arena)
{
    if (reading->count == BODY_MAX_ITEMS)
        reading->problem = "it has more than 10,000 refs, root fields or calls";
    else if (name.length > BODY_MAX_NAME || (name.length && memchr(name.data, 0, name.length)))
        reading->problem = "a name in it has a NUL, or is longer than 1,024 bytes";
    else if (reading->name_bytes + name.length > BODY_MAX_NAMES)
        reading->problem = "the names of its refs, root fields or calls exceed 200 kB in all";
    if (reading->problem)
        return NULL;
    reading->name_bytes += name.length;
    if (reading->count == MANY_ITEMS)
        reading->kept_results = arena_new(arena, BODY_KEPT_RESULTS * sizeof(struct kept_result));
    struct body_item *item = ARENA_PUSH(arena, reading->items, reading->count);
    *item = (struct body_item){.kind = kind, .name = arena_span(arena, name)};
    return item;
}

static void add_name(struct buffer *out, const char *name)
{
    buffer_add_escaped(out, span_first(span_of(name), MAX_SHOWN_NAME), "%");
    buffer_add_text(out, strlen(name) > MAX_SHOWN_NAME ? "..." : "");
}

void body_item_describe(const struct body_item *item, struct buffer *out)
{
    buffer_add_text(out, ITEM_KINDS[item->kind].words);
    add_name(out, item->name[0] ? item->name : "\"\"");
}

/* Each word in `out` has a space on both sides. Returns false once `out` is full. */
static bool add_word(struct buffer *out, const struct body_item *item, size_t index)
{
    struct buffer word = {0};

    buffer_format(&word, " %s:", ITEM_KINDS[item->kind].code);
    add_name(&word, item->name);
    buffer_add_byte(&word, ' ');
    bool is_new = !span_contains(buffer_span(out), buffer_text(&word));
    bool is_full = index == MAX_LOGGED_ITEMS || (is_new && buffer_length(out) > MAX_LOGGED);
    if (is_new || is_full)
        buffer_add_text(out, is_full ? "... " : buffer_text(&word) + 1);
    buffer_free(&word);
    return !is_full;
}

const char *body_facts_to_log(const struct body_facts *body, struct arena *arena)
{
    struct buffer out = {0};
    bool has_room = true;

    buffer_add_byte(&out, ' ');
    for (enum body_format format = 0; format < FORMAT_COUNT; format++) {
        const struct body_reading *reading = &body->readings[format];
        if (format == FORMAT_JSON || reading->problem)
            continue;
        for (size_t i = 0; has_room && i < reading->count; i++)
            has_room = add_word(&out, &reading->items[i], i);
    }
    struct span words = span_trim(buffer_span(&out));
    const char *text = words.length ? arena_span(arena, words) : NULL;
    buffer_free(&out);
    return text;
}

/* Returns false if the word is not an item, or its name was cut. */
static bool read_word(struct span word, struct body_facts *body, struct arena *arena)
{
    struct buffer name = {0};
    struct span code;
    bool is_read = false;

    span_cut(&word, ':', &code);
    url_unescape(word, &name);
    for (enum item_kind kind = 0; kind < ITEM_KIND_COUNT; kind++)
        if (ITEM_KINDS[kind].code && span_is(code, ITEM_KINDS[kind].code))
            is_read = buffer_length(&name) <= MAX_SHOWN_NAME &&
                      body_reading_add(&body->readings[ITEM_KINDS[kind].format], kind,
                                       buffer_span(&name), arena);
    buffer_free(&name);
    return is_read;
}

const struct body_facts *body_facts_from_log(const char *matched, struct arena *arena)
{
    struct body_facts *body = arena_new(arena, sizeof(*body));
    bool is_whole = true;

    for (struct span rest = span_of(matched), word; is_whole && rest.length;) {
        span_cut(&rest, ' ', &word);
        is_whole = read_word(word, body, arena);
    }
    for (enum body_format format = 0; format < FORMAT_COUNT; format++) {
        struct body_reading *reading = &body->readings[format];
        if (is_whole && reading->count)
            reading->was_read = reading->applies = true;
        else
            *reading = (struct body_reading){.is_unknown = true};
    }
    return body;
}
