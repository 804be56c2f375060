#include "proxy/http2/headers.h"

#include "proxy/http1/parse.h"
#include "proxy/http1/write.h"

static void take_pseudo_field(struct h2_header_block *block, struct span name, struct span value)
{
    uint64_t status = 0;

    if (span_is(name, ":method"))
        block->head.method = value;
    else if (span_is(name, ":path"))
        block->head.target = value;
    else if (span_is(name, ":scheme"))
        block->scheme = value;
    else if (span_is(name, ":authority"))
        block->authority = value;
    else if (span_is(name, ":status") && span_to_number(value, 999, &status) && status >= 100)
        block->head.status = (int)status;
    else
        block->error = (struct http_error){.status = 400,
                                           .text = "it has a pseudo-field that is not understood"};
}

int h2_header_block_add(struct h2_header_block *block, struct arena *arena, struct span name,
                        struct span value, uint8_t flags)
{
    struct fields *fields = &block->head.fields;

    block->head.is_http2 = true;
    block->bytes += name.length + value.length + 4;
    block->head.size = block->bytes;
    if (block->bytes > HTTP_MAX_HEAD || fields->count == HTTP_MAX_FIELDS) {
        block->error =
            (struct http_error){.status = 431, .text = "the head has over 64 KiB or 256 fields"};
        return block->bytes > 4 * HTTP_MAX_HEAD ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
    }
    value.data = arena_span(arena, value);
    if (!parse_is_field_text(value))
        block->error =
            (struct http_error){.status = 400, .text = "a field's value has a control character"};
    else if (span_starts(name, ":"))
        take_pseudo_field(block, name, value);
    else if (!span_is_token(name))
        block->error = (struct http_error){.status = 400, .text = "a field's name is not a token"};
    else
        *ARENA_PUSH(arena, fields->items, fields->count) =
            (struct field){.kind = field_classify(name),
                           .name = {.data = arena_span(arena, name), .length = name.length},
                           .value = span_trim(value),
                           .is_unindexed = flags & NGHTTP2_NV_FLAG_NO_INDEX};
    return 0;
}

/* HTTP/2 may split Cookie into several fields, but HTTP/1 allows only one. */
static void join_cookies(struct fields *fields, struct arena *arena)
{
    struct field *first = NULL;
    struct buffer all = {0};

    for (size_t i = 0; i < fields->count; i++) {
        struct field *field = &fields->items[i];
        if (!span_is(field->name, "cookie"))
            continue;
        buffer_format(&all, "%s%.*s", first ? "; " : "", SPAN_ARGS(field->value));
        if (first)
            field->kind = FIELD_HOP_BY_HOP;
        else
            first = field;
        first->is_unindexed |= field->is_unindexed;
    }
    if (first)
        first->value = span_of(arena_format(arena, "%s", buffer_text(&all)));
    buffer_free(&all);
}

struct http_error h2_header_block_end_request(struct h2_header_block *block, struct arena *arena,
                                              bool ends_stream)
{
    struct head *head = &block->head;
    struct span host = {0};

    if (!http_is_method(head->method)) {
        head->method = head->target = (struct span){0};
        return (struct http_error){.status = 400, .text = "the method is not a token"};
    }
    if (block->error.status)
        return block->error;
    if (!span_is(block->scheme, "https") || !head->target.length)
        return (struct http_error){.status = 400,
                                   .text = "the scheme must be https, and there must be a path"};
    if (head->target.length > HTTP_MAX_START_LINE)
        return (struct http_error){.status = 414, .text = "the path is longer than 16 KiB"};
    /* :authority becomes Host. If a different Host was sent too, the check below refuses both. */
    fields_find(&head->fields, FIELD_HOST, &host);
    if (block->authority.length && !span_same_nocase(host, block->authority))
        *ARENA_PUSH(arena, head->fields.items, head->fields.count) =
            (struct field){.kind = FIELD_HOST, .name = span_of("host"), .value = block->authority};
    join_cookies(&head->fields, arena);

    struct http_error error = head_check_request(head);
    if (!ends_stream && !head->has_length)
        head->framing = FRAMING_CHUNKED;
    return error;
}

struct http_error h2_header_block_end_response(struct h2_header_block *block, struct span method,
                                               bool ends_stream)
{
    struct head *head = &block->head;
    struct http_error error =
        block->error.status ? block->error : head_check_response(head, method);

    if (ends_stream || head->framing == FRAMING_UNTIL_CLOSE)
        head->framing = ends_stream ? FRAMING_NONE : FRAMING_CHUNKED;
    head->closes = false;
    return error;
}

static void add_pair(struct h2_nv_list *list, struct span name, struct span value, uint8_t flags)
{
    *ARENA_PUSH(&list->arena, list->items, list->count) =
        (nghttp2_nv){.name = (uint8_t *)name.data,
                     .value = (uint8_t *)value.data,
                     .namelen = name.length,
                     .valuelen = value.length,
                     .flags = flags};
}

void h2_nv_list_add(struct h2_nv_list *list, const char *name, struct span value)
{
    add_pair(list, span_of(name), value, NGHTTP2_NV_FLAG_NONE);
}

void h2_nv_list_add_fields(struct h2_nv_list *list, const struct fields *fields,
                           enum field_kind except)
{
    for (size_t i = 0; i < fields->count; i++)
        if (field_is_forwarded(&fields->items[i]) && fields->items[i].kind != except)
            add_pair(list, fields->items[i].name, fields->items[i].value,
                     fields->items[i].is_unindexed ? NGHTTP2_NV_FLAG_NO_INDEX
                                                   : NGHTTP2_NV_FLAG_NONE);
}

void h2_nv_list_end_head(struct h2_nv_list *list, const struct head *head)
{
    if (head->has_length)
        h2_nv_list_add(
            list, "content-length",
            span_of(arena_format(&list->arena, "%llu", (unsigned long long)head->length)));
    if (!head->omits_via)
        h2_nv_list_add(list, "via", span_of(head_via(head)));
}
