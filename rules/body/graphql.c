/*
 * GraphQL over HTTP. A request has its document in a JSON body, in an application/graphql body or
 * in the URL. Whatever could make the server run another document than that one is unreadable.
 */
#include "base/json_writer.h"
#include "base/sha256.h"
#include "rules/body/format.h"
#include "rules/body/graphql_parser.h"
#include "rules/override_headers.h"
#include "rules/query.h"

enum {
    MAX_BATCH = 1000,
    MAX_KEPT_QUERIES = 200, /* queries always pass, and this many fill the log's field */
    MAX_ESCAPE = 6,         /* bytes in which JSON may write one byte */
};

/* What the name of a JSON member or of a URL's parameter stands for. */
enum member {
    MEMBER_OTHER,
    MEMBER_QUERY,
    MEMBER_INPUT, /* has no say on which document is run */
    MEMBER_EXTENSIONS,
    MEMBER_PERSISTED_QUERY,
    MEMBER_ID,
};

static const struct {
    const char *name;
    enum member member;
} MEMBERS[] = {
    {.name = "query", .member = MEMBER_QUERY},
    {.name = "variables", .member = MEMBER_INPUT},
    {.name = "operationName", .member = MEMBER_INPUT},
    {.name = "extensions", .member = MEMBER_EXTENSIONS},
    {.name = "persistedQuery", .member = MEMBER_PERSISTED_QUERY},
    {.name = "id", .member = MEMBER_ID},
    {.name = "docId", .member = MEMBER_ID},
    {.name = "documentId", .member = MEMBER_ID},
    {.name = "operationId", .member = MEMBER_ID},
    {.name = "queryId", .member = MEMBER_ID},
    {.name = "queryHash", .member = MEMBER_ID},
    {.name = "sha256Hash", .member = MEMBER_ID},
};

static const char MEDIA_TYPE[] = "application/graphql";
static const char BY_ID[] = "it names a persisted GraphQL query by an id; send only the query";
static const char WRONG_HASH[] = "its persistedQuery has other than the SHA-256 of its query";

/* One GraphQL request. A batch has several. */
struct graphql_entry {
    bool has_query, has_extensions, is_persisted;
    bool is_in_extensions, is_in_persisted_query; /* where the last JSON value was */
    char query_hash[SHA256_TEXT], claimed_hash[SHA256_TEXT];
};

struct graphql_state {
    const struct format_input *input;
    struct graphql_entry entry;
    size_t entry_count; /* that have ended */
    bool is_batch, has_parameter;
    struct span queries[MAX_KEPT_QUERIES]; /* sorted, and without repeats */
    size_t query_count;
};

static void fail(const struct graphql_state *state, const char *problem)
{
    if (!state->input->reading->problem)
        state->input->reading->problem = problem;
}

static void keep_query(struct graphql_state *state, struct span name)
{
    size_t low = 0, high = state->query_count;

    if (state->query_count == MAX_KEPT_QUERIES)
        return;
    name = span_first(name, BODY_MAX_NAME);
    while (low < high) {
        size_t middle = (low + high) / 2;
        struct span kept = state->queries[middle];
        int order = strncmp(name.data, kept.data, name.length);
        if (!order && name.length == kept.length)
            return;
        if (order > 0)
            low = middle + 1;
        else
            high = middle;
    }
    memmove(&state->queries[low + 1], &state->queries[low],
            (state->query_count++ - low) * sizeof(name));
    state->queries[low] = span_of(arena_span(state->input->arena, name));
}

/* __typename only reads, in any kind of operation. */
static void add_field(void *context, enum item_kind kind, struct span name)
{
    struct graphql_state *state = context;

    if (kind == ITEM_QUERY || span_is(name, "__typename"))
        keep_query(state, name);
    else
        body_reading_add(state->input->reading, kind, name, state->input->arena);
}

static void read_document(struct graphql_state *state, struct span document)
{
    fail(state, graphql_find_root_fields(document, add_field, state, state->input->arena));
    state->entry.has_query = true;
    if (!state->input->reading->problem)
        sha256_text(document, state->entry.query_hash);
}

static void end_entry(struct graphql_state *state)
{
    const struct graphql_entry *entry = &state->entry;

    if (!entry->has_query)
        fail(state, entry->is_persisted
                        ? "it names a persisted GraphQL query by its hash; send the query too"
                        : "it has no GraphQL query");
    else if (entry->is_persisted && strcmp(entry->claimed_hash, entry->query_hash) != 0)
        fail(state, WRONG_HASH);
    state->entry_count++;
    state->entry = (struct graphql_entry){0};
}

/*
 * `loose` is the name as the most lenient server reads it, and `exact` is how it was written. They
 * must agree, or only some servers would take it for the member.
 */
static enum member find_member(struct graphql_state *state, struct span loose, struct span exact)
{
    for (size_t i = 0; i < COUNT(MEMBERS); i++) {
        if (!json_keys_may_be_same(loose, span_of(MEMBERS[i].name)))
            continue;
        if (MEMBERS[i].member == MEMBER_ID)
            fail(state, BY_ID);
        else if (MEMBERS[i].member != MEMBER_INPUT && !span_is(exact, MEMBERS[i].name))
            fail(state, arena_format(state->input->arena, "it has another spelling of \"%s\"",
                                     MEMBERS[i].name));
        return MEMBERS[i].member;
    }
    return MEMBER_OTHER;
}

/* Some servers parse a string in place of an object, so only null may stand there. */
static bool enters_object(struct graphql_state *state, const struct json_value *value)
{
    if (value->kind != VALUE_OBJECT &&
        !(value->kind == VALUE_LITERAL && span_is(value->raw, "null")))
        fail(state, "its extensions or its persistedQuery is not a JSON object");
    return value->kind == VALUE_OBJECT;
}

static void take_persisted_query(struct graphql_state *state, const struct json_value *value)
{
    if (span_is(value->key, "sha256Hash") && value->kind == VALUE_STRING &&
        value->raw.length == SHA256_TEXT - 1)
        memcpy(state->entry.claimed_hash, value->raw.data, value->raw.length);
    else if (!span_is(value->key, "version"))
        fail(state, WRONG_HASH);
}

/* `depth` is 0 for the value of `extensions` itself. */
static void take_extension(struct graphql_state *state, const struct json_value *value,
                           size_t depth)
{
    struct graphql_entry *entry = &state->entry;

    if (depth == 0) {
        enters_object(state, value);
    } else if (depth == 1) {
        entry->is_in_persisted_query =
            find_member(state, value->key, value->key) == MEMBER_PERSISTED_QUERY &&
            enters_object(state, value);
        entry->is_persisted |= entry->is_in_persisted_query;
    } else if (depth == 2 && entry->is_in_persisted_query) {
        take_persisted_query(state, value);
    }
}

static void take_query(struct graphql_state *state, const struct json_value *value)
{
    if (value->kind != VALUE_STRING)
        fail(state, "its GraphQL query is not a string");
    else if (value->raw.length > (size_t)MAX_ESCAPE * GRAPHQL_MAX_DOCUMENT)
        fail(state, GRAPHQL_TOO_LARGE);
    else
        read_document(state, json_value_text(value, state->input->scratch));
}

/* Servers have many names for the id of a persisted query, so no unknown member passes. */
static void take_member(struct graphql_state *state, const struct json_value *value)
{
    enum member member = find_member(state, value->key, value->key);

    state->entry.is_in_extensions = member == MEMBER_EXTENSIONS;
    if (member == MEMBER_QUERY)
        take_query(state, value);
    else if (member == MEMBER_EXTENSIONS)
        take_extension(state, value, 0);
    else if (member != MEMBER_INPUT)
        fail(state, "it has a member other than GraphQL's query, variables, operationName and "
                    "extensions");
}

static void take(void *context, const struct format_input *input, const struct json_value *value)
{
    struct graphql_state *state = context;

    (void)input;
    if (value->depth == 0 && value->kind == VALUE_ARRAY)
        state->is_batch = true;
    if (value->depth == 0 && state->is_batch)
        return;
    size_t depth = value->depth - state->is_batch;
    if (value->kind == VALUE_END) {
        if (depth == 0)
            end_entry(state);
    } else if (depth == 0) {
        if (value->kind != VALUE_OBJECT)
            fail(state, "it is not a JSON object with a GraphQL query, or a list of those");
        else if (value->index >= MAX_BATCH)
            fail(state, "it is a batch of more than 1,000 GraphQL requests");
    } else if (depth == 1) {
        take_member(state, value);
    } else if (state->entry.is_in_extensions) {
        take_extension(state, value, depth - 1);
    }
}

/* Variables may be large, and nothing in them is judged. */
static bool ignores_members(const void *context, const struct json_value *value)
{
    const struct graphql_state *state = context;

    return value->depth == (state->is_batch ? 2 : 1) && !state->entry.is_in_extensions;
}

static void read_url_extensions(struct graphql_state *state, struct span text)
{
    struct json_scanner *scanner = json_scanner_new(text, state->input->arena);
    enum scan_result result = SCAN_AGAIN;
    const struct json_value *value;
    const char *problem;

    while (result != SCAN_DONE && !state->input->reading->problem) {
        result = json_scan(scanner, &value, &problem);
        if (result == SCAN_FAILED)
            fail(state, "the extensions in its URL are not JSON that has only one reading");
        else if (result == SCAN_VALUE && value->kind != VALUE_END)
            take_extension(state, value, value->depth);
    }
    json_scanner_free(scanner);
}

/* PHP, Rails and Express read "a[b]" as a part of "a". Rails takes a batch from "_json". */
static enum member find_parameter(struct graphql_state *state, struct span name)
{
    struct buffer *decoded = state->input->scratch;

    buffer_clear(decoded);
    query_decode(name, decoded);
    struct span loose = span_trim(span_of(buffer_text(decoded)));
    while (span_take(&loose, "[") || span_take(&loose, "]"))
        ;
    loose = span_first(loose, span_find(loose, "[]"));
    if (span_is(loose, "_json"))
        fail(state, "its URL has the parameter _json, which may be a GraphQL batch");
    enum member member = find_member(state, loose, buffer_span(decoded));
    return member
               ? member
               : find_member(state, span_first(loose, span_find(loose, ".")), buffer_span(decoded));
}

/* Servers differ on where a semicolon ends a value, and on what a stray percent sign does. */
static struct span decode_parameter(struct graphql_state *state, struct span value)
{
    for (size_t i = 0; i < value.length; i++)
        if (value.data[i] == ';' ||
            (value.data[i] == '%' && url_escape_at(span_after(value, i)) < 0))
            fail(state, "the GraphQL in its URL has a ; or a % that is not escaped");
    buffer_clear(state->input->scratch);
    query_decode(value, state->input->scratch);
    return buffer_span(state->input->scratch);
}

static void read_parameter(struct graphql_state *state, const struct query_parameter *parameter,
                           bool follows_semicolon)
{
    enum member member = find_parameter(state, parameter->name);
    struct graphql_entry *entry = &state->entry;

    state->has_parameter |= member != MEMBER_OTHER;
    if (member == MEMBER_OTHER || member == MEMBER_INPUT || state->input->reading->problem)
        return;
    if (member == MEMBER_PERSISTED_QUERY) {
        fail(state, BY_ID);
    } else if (state->input->text.length) {
        fail(state, "it has a GraphQL query or extensions in its URL, and a body too");
    } else if (member == MEMBER_QUERY ? entry->has_query : entry->has_extensions) {
        fail(state, "its URL repeats the parameter query or extensions");
    } else if (follows_semicolon) {
        fail(state, "the GraphQL in its URL follows a semicolon");
    } else if (member == MEMBER_QUERY) {
        read_document(state, decode_parameter(state, parameter->value));
    } else {
        entry->has_extensions = true;
        read_url_extensions(state, decode_parameter(state, parameter->value));
    }
}

static void read_url(struct graphql_state *state)
{
    const struct facts *facts = state->input->facts;
    struct query_parameter parameter;

    for (struct span rest = facts->url->query; query_take_parameter(&rest, &parameter);)
        read_parameter(state, &parameter, parameter.name.data[-1] == ';');
    for (size_t i = 0; facts->overrides && i < facts->overrides->paths.count; i++)
        for (struct span rest = facts->overrides->paths.items[i].query;
             query_take_parameter(&rest, &parameter);)
            if (find_parameter(state, parameter.name) != MEMBER_OTHER)
                fail(state, "it has a GraphQL parameter in a header that overrides its URL");
}

static void begin(void *context, const struct format_input *input)
{
    struct graphql_state *state = context;

    state->input = input;
    read_url(state);
    if (input->text.length && span_is(input->media_type, MEDIA_TYPE))
        read_document(state, input->text);
}

/* Otherwise a DELETE would pass as GraphQL, if only it had a query attached. */
static void check_method(struct graphql_state *state, struct span method)
{
    if (!span_is(method, "POST") && (!span_is(method, "GET") || state->input->text.length))
        fail(state, "GraphQL is sent with POST, or with GET and no body");
}

static void end(void *context, const struct format_input *input)
{
    struct graphql_state *state = context;
    const struct overrides *overrides = input->facts->overrides;

    if (!input->text.length && !state->has_parameter)
        return;
    if (!state->entry_count)
        end_entry(state);
    input->reading->applies = true;
    input->reading->reply = state;
    check_method(state, input->facts->method);
    for (size_t i = 0; overrides && i < overrides->methods.count; i++)
        check_method(state, overrides->methods.items[i].value);
    /* Queries come last, so that they cannot crowd a mutation out of the log. */
    for (size_t i = 0; i < state->query_count && input->reading->count < BODY_MAX_ITEMS; i++)
        body_reading_add(input->reading, ITEM_QUERY, state->queries[i], input->arena);
}

/*
 * Of a 403, gh shows the raw JSON, in which the advice cannot be pasted. An unreadable request may
 * not be GraphQL at all, so it gets the usual refusal.
 */
static const char *write_refusal(const struct body_reading *reading,
                                 const struct refusal_words *words, struct buffer *out)
{
    const struct graphql_state *state = reading->reply;

    if (!state || reading->problem)
        return NULL;
    buffer_add_text(out, state->is_batch ? "[" : "");
    for (size_t i = 0; i < state->entry_count; i++) {
        buffer_format(out, "%s{\"errors\":[{", i ? "," : "");
        json_add_text(out, "message", i ? "postern refused this batch" : words->sentence);
        buffer_add_text(out, "}]}");
    }
    buffer_add_text(out, state->is_batch ? "]\n" : "\n");
    return "application/json";
}

const struct json_format GRAPHQL_FORMAT = {.state_size = sizeof(struct graphql_state),
                                           .begin = begin,
                                           .take = take,
                                           .end = end,
                                           .ignores_members = ignores_members,
                                           .own_media_type = MEDIA_TYPE,
                                           .write_refusal = write_refusal};
