#include "proxy/http1/body.h"

void body_init(struct body *body, const struct head *head, struct arena *arena)
{
    *body = (struct body){.head = head, .arena = arena, .place = AT_DATA, .left = head->length};
    if (head->framing == FRAMING_UNTIL_CLOSE)
        body->left = UINT64_MAX;
    else if (head->framing == FRAMING_CHUNKED)
        body->place = AT_CHUNK_SIZE;
    else if (head->framing == FRAMING_NONE || !head->length)
        body->place = AT_END;
}

static enum parse_result parse_error(struct body *body, const char *text)
{
    body->scanner.error = (struct http_error){.status = 400, .text = text};
    return PARSE_ERROR;
}

/* Only a response may have a bare LF. The chunks that postern forwards are framed again. */
static bool accept_bare_lf(struct body *body)
{
    body->scanner.has_repaired = body->head->status != 0;
    return body->scanner.has_repaired;
}

/* Takes a token or a quoted string off `text`. */
static bool take_word(struct span *text, bool may_be_quoted)
{
    if (may_be_quoted && span_starts(*text, "\"")) {
        size_t i = 1;
        while (i < text->length && text->data[i] != '"')
            i += text->data[i] == '\\' ? 2 : 1;
        bool closed = i < text->length;
        *text = span_trim(span_after(*text, i + 1));
        return closed;
    }
    struct span token = span_first(*text, span_find(*text, ";= \t"));
    *text = span_trim(span_after(*text, token.length));
    return span_is_token(token);
}

/* Extensions are checked, and then dropped. */
static bool are_extensions(struct span text)
{
    if (!parse_is_field_text(text))
        return false;
    for (text = span_trim(text); text.length;) {
        if (text.data[0] != ';')
            return false;
        text = span_trim(span_after(text, 1));
        if (!take_word(&text, false))
            return false;
        if (!span_starts(text, "="))
            continue;
        text = span_trim(span_after(text, 1));
        if (!take_word(&text, true))
            return false;
    }
    return true;
}

static enum parse_result read_chunk_size(struct body *body, struct buffer *in)
{
    struct span rest = span_first(buffer_span(in), HTTP_MAX_CHUNK_LINE);
    struct span line;
    size_t digits = 0;

    if (!span_cut(&rest, '\n', &line))
        return line.length < HTTP_MAX_CHUNK_LINE
                   ? PARSE_PARTIAL
                   : parse_error(body, "a chunk's size line is too long");
    for (body->left = 0; digits < line.length && ascii_hex(line.data[digits]) >= 0; digits++) {
        if (body->left > INT64_MAX / 16)
            return parse_error(body, "a chunk's size is too large");
        body->left = body->left * 16 + (uint64_t)ascii_hex(line.data[digits]);
    }
    bool has_cr = span_ends(line, "\r");
    if (!digits || (!has_cr && !accept_bare_lf(body)) ||
        !are_extensions(span_after(span_first(line, line.length - has_cr), digits)))
        return parse_error(body, "a chunk's size line is malformed");
    buffer_consume(in, line.length + 1);
    body->place = body->left ? AT_DATA : AT_TRAILERS;
    return PARSE_COMPLETE;
}

static enum parse_result read_chunk_end(struct body *body, struct buffer *in)
{
    bool is_bare = span_starts(buffer_span(in), "\n") && accept_bare_lf(body);

    if (!is_bare && buffer_length(in) < 2)
        return PARSE_PARTIAL;
    if (!is_bare && !span_starts(buffer_span(in), "\r\n"))
        return parse_error(body, "a chunk is longer than its size says");
    buffer_consume(in, is_bare ? 1 : 2);
    body->place = AT_CHUNK_SIZE;
    return PARSE_COMPLETE;
}

static enum parse_result read_trailers(struct body *body, struct buffer *in)
{
    enum parse_result result =
        parse_trailers(&body->scanner, in, body->arena, body->head, &body->trailers);

    if (result == PARSE_COMPLETE) {
        fields_mark_hop_by_hop(&body->trailers, body->head);
        body->place = AT_END;
    }
    return result;
}

enum body_step body_next(struct body *body, struct buffer *in, struct span *data)
{
    while (body->place != AT_DATA) {
        if (body->place == AT_END)
            return BODY_END;
        enum parse_result result = body->place == AT_CHUNK_SIZE  ? read_chunk_size(body, in)
                                   : body->place == AT_CHUNK_END ? read_chunk_end(body, in)
                                                                 : read_trailers(body, in);
        if (result != PARSE_COMPLETE)
            return result == PARSE_PARTIAL ? BODY_NEED_MORE : BODY_ERROR;
    }
    *data = buffer_span(in);
    if (data->length > body->left)
        data->length = (size_t)body->left;
    buffer_consume(in, data->length);
    body->left -= data->length;
    if (!body->left)
        body->place = body->head->framing == FRAMING_CHUNKED ? AT_CHUNK_END : AT_END;
    return data->length ? BODY_DATA : BODY_NEED_MORE;
}
