/*
 * An HTTP/2 header block, as lines of "NAME VALUE". A name after ! is never to be indexed. It is a
 * response if it begins with :status. The block goes through a real nghttp2 session, with and
 * without END_STREAM. What is accepted must mean the same when it is sent on, in either version.
 */
#include "proxy/http1/parse.h"
#include "proxy/http1/write.h"
#include "proxy/http2/headers.h"
#include "proxy/http2/session.h"
#include "tests/fuzz/fuzz.h"

enum {
    MAX_FRAME = 16384,
    ADDED_FIELDS = 5 /* the most that passing a head on adds to it */
};

struct receiver {
    bool is_response, ends_stream;
    struct arena arena;
    struct h2_header_block block;
    bool is_accepted;
};

static int on_field(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                    size_t name_length, const uint8_t *value, size_t value_length, uint8_t flags,
                    void *context)
{
    struct receiver *receiver = context;

    (void)session, (void)frame;
    return h2_header_block_add(&receiver->block, &receiver->arena,
                               (struct span){.data = (const char *)name, .length = name_length},
                               (struct span){.data = (const char *)value, .length = value_length},
                               flags);
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    struct receiver *receiver = context;
    struct h2_header_block *block = &receiver->block;

    (void)session;
    if (frame->hd.type != NGHTTP2_HEADERS)
        return 0;
    struct http_error error =
        receiver->is_response
            ? h2_header_block_end_response(block, span_of("GET"), receiver->ends_stream)
            : h2_header_block_end_request(block, &receiver->arena, receiver->ends_stream);
    REQUIRE(!error.status == !error.text);
    receiver->is_accepted = !error.status;
    return 0;
}

static void add_frame(struct buffer *out, uint8_t type, uint8_t flags, struct span payload)
{
    buffer_add_number(out, payload.length, 3);
    buffer_add_number(out, type, 1);
    buffer_add_number(out, flags, 1);
    buffer_add_number(out, type == NGHTTP2_HEADERS, 4);
    buffer_add_span(out, payload);
}

/* Appends all that the peer sends. */
static void encode(const struct receiver *receiver, const struct h2_nv_list *list,
                   struct buffer *out)
{
    static uint8_t block[MAX_FRAME];
    nghttp2_hd_deflater *deflater = NULL;

    REQUIRE(nghttp2_hd_deflate_new(&deflater, NGHTTP2_DEFAULT_HEADER_TABLE_SIZE) == 0);
    ssize_t length =
        nghttp2_hd_deflate_hd(deflater, block, sizeof(block), list->items, list->count);
    nghttp2_hd_deflate_del(deflater);
    buffer_add_text(out, receiver->is_response ? "" : NGHTTP2_CLIENT_MAGIC);
    add_frame(out, NGHTTP2_SETTINGS, 0, (struct span){0});
    if (length >= 0)
        add_frame(out, NGHTTP2_HEADERS,
                  NGHTTP2_FLAG_END_HEADERS | (receiver->ends_stream ? NGHTTP2_FLAG_END_STREAM : 0),
                  (struct span){.data = (const char *)block, .length = (size_t)length});
}

static void send_request(nghttp2_session *session)
{
    struct h2_nv_list list = {0};
    const uint8_t *bytes;

    h2_nv_list_add(&list, ":method", span_of("GET"));
    REQUIRE(nghttp2_submit_request(session, NULL, list.items, list.count, NULL, NULL) == 1);
    while (nghttp2_session_mem_send(session, &bytes) > 0)
        continue;
    arena_free(&list.arena);
}

static void receive(struct receiver *receiver, const struct h2_nv_list *list)
{
    nghttp2_session_callbacks *callbacks = h2_session_new_callbacks();
    nghttp2_option *options = h2_session_new_options();
    nghttp2_session *session = NULL;
    struct conn conn = {0};

    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_field);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    REQUIRE((receiver->is_response ? nghttp2_session_client_new2 : nghttp2_session_server_new2)(
                &session, callbacks, receiver, options) == 0);
    if (receiver->is_response)
        send_request(session);
    encode(receiver, list, &conn.in);
    h2_session_receive(session, &conn);
    buffer_free(&conn.in);
    nghttp2_session_del(session);
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_option_del(options);
}

/* The fields that postern does not write itself are the same, and in the same order. */
static void require_same_fields(const struct fields *first, const struct fields *second)
{
    const struct fields *both[] = {first, second};
    struct buffer texts[2] = {0};

    for (size_t side = 0; side < 2; side++)
        for (size_t i = 0; i < both[side]->count; i++) {
            const struct field *field = &both[side]->items[i];
            if (field->kind == FIELD_OTHER)
                buffer_format(&texts[side], "%.*s %.*s\n", SPAN_ARGS(field->name),
                              SPAN_ARGS(span_trim(field->value)));
        }
    REQUIRE(span_same(buffer_span(&texts[0]), buffer_span(&texts[1])));
    buffer_free(&texts[0]);
    buffer_free(&texts[1]);
}

static void check_as_http1(struct receiver *receiver)
{
    const struct head *head = &receiver->block.head;
    struct url url = {.scheme = SCHEME_HTTPS, .host = {.name = "a.test"}, .port = 443};
    struct buffer text = {0};
    struct scanner scanner = {0};
    struct head again = {0};

    if (receiver->is_response) {
        write_response_head(&text, head, head->framing, false);
        REQUIRE(parse_response(&scanner, &text, &receiver->arena, span_of("GET"), &again) ==
                PARSE_COMPLETE);
        REQUIRE(again.status == head->status && !scanner.has_repaired);
    } else {
        url.path = span_of("/");
        write_request_head(&text, head, &url, NULL);
        REQUIRE(parse_request(&scanner, &text, &receiver->arena, &again) == PARSE_COMPLETE);
        REQUIRE(span_same(again.method, head->method) && again.framing == head->framing);
    }
    REQUIRE(!buffer_length(&text));
    REQUIRE(head->framing != FRAMING_LENGTH || again.length == head->length);
    require_same_fields(&head->fields, &again.fields);
    buffer_free(&text);
}

static void check_as_http2(const struct receiver *first)
{
    const struct head *head = &first->block.head;
    struct receiver second = {.is_response = first->is_response, .ends_stream = first->ends_stream};
    struct h2_nv_list list = {0};

    if (first->is_response) {
        h2_nv_list_add(&list, ":status", span_of(arena_format(&list.arena, "%d", head->status)));
    } else {
        h2_nv_list_add(&list, ":method", head->method);
        h2_nv_list_add(&list, ":scheme", span_of("https"));
        h2_nv_list_add(&list, ":authority", span_of("a.test"));
        h2_nv_list_add(&list, ":path", head->target);
    }
    h2_nv_list_add_fields(&list, &head->fields, FIELD_HOST);
    h2_nv_list_end_head(&list, head);
    receive(&second, &list);
    REQUIRE(second.is_accepted && second.block.head.framing == head->framing);
    require_same_fields(&head->fields, &second.block.head.fields);
    arena_free(&list.arena);
    arena_free(&second.arena);
}

/* No field is dropped in silence, none loses its flag, and a request's cookies are joined. */
static void check_fields(const struct receiver *receiver, const struct h2_nv_list *sent)
{
    const struct fields *fields = &receiver->block.head.fields;
    size_t next = 0, cookies = 0;

    for (const nghttp2_nv *pair = sent->items; pair < sent->items + sent->count; pair++) {
        struct span name = {.data = (const char *)pair->name, .length = pair->namelen};
        if (span_starts(name, ":"))
            continue;
        /* nghttp2 itself removes the length of a response that cannot have a body. */
        if (span_is(name, "content-length") && receiver->is_response &&
            (next == fields->count || !span_same(fields->items[next].name, name)))
            continue;
        REQUIRE(next < fields->count && span_same(fields->items[next].name, name));
        const struct field *field = &fields->items[next++];
        REQUIRE(field->is_unindexed || !(pair->flags & NGHTTP2_NV_FLAG_NO_INDEX));
        cookies += span_is(name, "cookie") && field_is_forwarded(field);
    }
    REQUIRE(receiver->is_response || cookies <= 1);
    REQUIRE(receiver->is_response || fields_find(fields, FIELD_HOST, NULL) == 1);
}

static bool check(const struct h2_nv_list *list, bool is_response, bool ends_stream)
{
    struct receiver receiver = {.is_response = is_response, .ends_stream = ends_stream};
    const struct head *head = &receiver.block.head;

    receive(&receiver, list);
    if (receiver.is_accepted) {
        REQUIRE(head->framing != FRAMING_UNTIL_CLOSE);
        REQUIRE(!ends_stream || head->framing == FRAMING_NONE);
        check_fields(&receiver, list);
    }
    if (receiver.is_accepted && head->fields.count + ADDED_FIELDS <= HTTP_MAX_FIELDS) {
        check_as_http1(&receiver);
        check_as_http2(&receiver);
    }
    arena_free(&receiver.arena);
    return receiver.is_accepted;
}

bool fuzz_http2(struct span input)
{
    bool is_response = span_starts(input, ":status");
    struct h2_nv_list list = {0};

    for (struct span line, name; span_cut(&input, '\n', &line);) {
        bool is_unindexed = span_take(&line, "!");
        span_cut(&line, ' ', &name);
        h2_nv_list_add(&list, arena_span(&list.arena, name), line);
        list.items[list.count - 1].flags = is_unindexed ? NGHTTP2_NV_FLAG_NO_INDEX : 0;
    }
    bool accepted = list.count && check(&list, is_response, false);
    if (list.count)
        check(&list, is_response, true);
    arena_free(&list.arena);
    return accepted;
}
