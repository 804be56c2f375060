#include "proxy/http1/parse.h"

enum header_section {
    SECTION_REQUEST,
    SECTION_RESPONSE,
    SECTION_REQUEST_TRAILERS,
    SECTION_RESPONSE_TRAILERS
};

static bool is_from_origin(enum header_section section)
{
    return section == SECTION_RESPONSE || section == SECTION_RESPONSE_TRAILERS;
}

static bool is_blank(char c)
{
    return c == ' ' || c == '\t';
}

static const char BAD_STATUS_LINE[] = "the status line is not HTTP/1.1 CODE REASON";

static enum parse_result parse_error(struct scanner *scanner, int status, const char *text)
{
    scanner->error = (struct http_error){.status = status, .text = text};
    return PARSE_ERROR;
}

static enum parse_result checked(struct scanner *scanner, struct http_error error)
{
    scanner->error = error;
    return error.status ? PARSE_ERROR : PARSE_COMPLETE;
}

/*
 * Replaces each fold, with the white space around it, by one space (RFC 9112, section 5.2).
 * Nothing is joined to the first `start` bytes. Returns the new length.
 */
static size_t unfold(char *text, size_t start, size_t length)
{
    size_t kept = start;

    for (size_t i = start; i < length; i++) {
        if (text[i] != '\n' || i + 1 == length || !is_blank(text[i + 1])) {
            text[kept++] = text[i];
            continue;
        }
        kept -= kept > start && text[kept - 1] == '\r';
        while (kept > start && is_blank(text[kept - 1]))
            kept--;
        while (i + 1 < length && is_blank(text[i + 1]))
            i++;
        text[kept++] = ' ';
    }
    return kept;
}

/* Moves the lines that have been checked into `arena`. The first `length` bytes are the text. */
static struct span move_section(struct scanner *scanner, struct buffer *in,
                                enum header_section section, struct arena *arena, size_t length)
{
    char *copy = arena_copy(arena, buffer_span(in).data, length);
    struct span text = {.data = copy, .length = length};

    buffer_consume(in, scanner->checked);
    scanner->checked = 0;
    if (scanner->has_repaired && length)
        text.length =
            unfold(copy, section == SECTION_RESPONSE ? span_find(text, "\n") + 1 : 0, length);
    return text;
}

/* Finds the empty line, and moves all up to it into `text`. Every line there ends with LF. */
static enum parse_result take_section(struct scanner *scanner, struct buffer *in,
                                      enum header_section section, struct arena *arena,
                                      struct span *text)
{
    struct span all = buffer_span(in);

    for (;;) {
        struct span rest = span_after(all, scanner->checked);
        struct span line;
        bool whole = span_cut(&rest, '\n', &line);
        /* One empty line may come before a request. */
        bool is_first = section == SECTION_REQUEST && scanner->checked <= 2;

        if (is_first && line.length > HTTP_MAX_START_LINE)
            return parse_error(scanner, 414, "the request line is longer than 16 KiB");
        if (scanner->checked + line.length >= HTTP_MAX_HEAD)
            return parse_error(scanner, 431, "the head is larger than 64 KiB");
        if (!whole)
            return PARSE_PARTIAL;
        bool has_cr = span_ends(line, "\r");
        if (is_from_origin(section))
            scanner->has_repaired |= !has_cr || is_blank(line.data[0]);
        else if (!has_cr)
            return parse_error(scanner, 400, "a line ends with LF and no CR");
        size_t before = scanner->checked;
        scanner->checked += line.length + 1;
        if (line.length == has_cr && !(is_first && !before)) {
            *text = move_section(scanner, in, section, arena, before);
            return PARSE_COMPLETE;
        }
    }
}

static struct span take_line(struct span *text)
{
    struct span line;

    span_cut(text, '\n', &line);
    return span_first(line, line.length - span_ends(line, "\r"));
}

bool parse_is_field_text(struct span text)
{
    for (size_t i = 0; i < text.length; i++) {
        uint8_t byte = (uint8_t)text.data[i];
        if ((byte < ' ' && byte != '\t') || byte == 0x7f)
            return false;
    }
    return true;
}

static struct http_error parse_fields(struct span text, enum header_section section,
                                      struct arena *arena, struct fields *fields)
{
    size_t count = 0;

    for (struct span rest = text; rest.length; take_line(&rest))
        if (++count > HTTP_MAX_FIELDS)
            return (struct http_error){.status = 431, .text = "it has more than 256 fields"};
    *fields = (struct fields){.items = arena_new(arena, count * sizeof(struct field))};
    while (text.length) {
        struct span value = take_line(&text);
        struct span name;
        if (span_starts(value, " ") || span_starts(value, "\t"))
            return (struct http_error){.status = 400,
                                       .text = "a field is folded, or begins with white space"};
        if (!span_cut(&value, ':', &name))
            return (struct http_error){.status = 400, .text = "a field has no colon"};
        if (section == SECTION_RESPONSE)
            name = span_trim(name);
        if (!span_is_token(name))
            return (struct http_error){.status = 400, .text = "a field's name is not a token"};
        if (!parse_is_field_text(value))
            return (struct http_error){.status = 400,
                                       .text = "a field's value has a control character"};
        fields->items[fields->count++] =
            (struct field){.kind = field_classify(name), .name = name, .value = span_trim(value)};
    }
    return (struct http_error){0};
}

static bool parse_version(struct span text, struct head *head)
{
    head->is_http10 = span_is(text, "HTTP/1.0");
    return head->is_http10 || span_is(text, "HTTP/1.1");
}

static struct http_error parse_request_line(struct span line, struct head *head)
{
    struct span method, target;

    if (!span_cut(&line, ' ', &method) || !span_cut(&line, ' ', &target) ||
        !http_is_method(method) || !target.length)
        return (struct http_error){.status = 400,
                                   .text = "the request line is not METHOD TARGET HTTP/1.1"};
    head->method = method;
    head->target = target;
    if (!parse_version(line, head))
        return (struct http_error){
            .status = 400, .text = "the request line does not end with HTTP/1.1 or HTTP/1.0"};
    return (struct http_error){0};
}

enum parse_result parse_request(struct scanner *scanner, struct buffer *in, struct arena *arena,
                                struct head *head)
{
    struct span text;
    enum parse_result result = take_section(scanner, in, SECTION_REQUEST, arena, &text);

    *head = (struct head){0};
    if (result != PARSE_COMPLETE)
        return result;
    if (span_starts(text, "\r\n"))
        take_line(&text);
    head->size = text.length + 2;
    struct http_error error = parse_request_line(take_line(&text), head);
    if (!error.status)
        error = parse_fields(text, SECTION_REQUEST, arena, &head->fields);
    return checked(scanner, error.status ? error : head_check_request(head));
}

static struct http_error parse_status_line(struct span line, struct head *head)
{
    struct span version, code;
    uint64_t status;

    span_cut(&line, ' ', &version);
    span_cut(&line, ' ', &code);
    if (!parse_version(version, head) || code.length != 3 || !span_to_number(code, 999, &status) ||
        status < 100 || !parse_is_field_text(line))
        return (struct http_error){.status = 502, .text = BAD_STATUS_LINE};
    head->status = (int)status;
    head->phrase = line;
    return (struct http_error){0};
}

enum parse_result parse_response(struct scanner *scanner, struct buffer *in, struct arena *arena,
                                 struct span method, struct head *head)
{
    struct span text, start = span_first(buffer_span(in), strlen("HTTP/"));

    *head = (struct head){0};
    /* Another protocol may never send the empty line that ends a head. */
    if (!span_same(start, span_first(span_of("HTTP/"), start.length)))
        return parse_error(scanner, 502, BAD_STATUS_LINE);
    enum parse_result result = take_section(scanner, in, SECTION_RESPONSE, arena, &text);
    if (result != PARSE_COMPLETE)
        return result;
    head->size = text.length + 2;
    struct http_error error = parse_status_line(take_line(&text), head);
    if (!error.status)
        error = parse_fields(text, SECTION_RESPONSE, arena, &head->fields);
    if (!error.status)
        error = head_check_response(head, method);
    head->closes |= scanner->has_repaired; /* in an interim response too */
    return checked(scanner, error);
}

enum parse_result parse_trailers(struct scanner *scanner, struct buffer *in, struct arena *arena,
                                 const struct head *head, struct fields *trailers)
{
    enum header_section section =
        head->status ? SECTION_RESPONSE_TRAILERS : SECTION_REQUEST_TRAILERS;
    struct span text;
    enum parse_result result = take_section(scanner, in, section, arena, &text);

    if (result != PARSE_COMPLETE)
        return result;
    return checked(scanner, parse_fields(text, section, arena, trailers));
}

enum parse_result parse_looks_like_request(struct span first_bytes)
{
    struct span line, method;

    if (span_is(first_bytes, "\r"))
        return PARSE_PARTIAL;
    if (span_starts(first_bytes, "\r\n"))
        take_line(&first_bytes);
    bool whole = span_cut(&first_bytes, '\n', &line);
    struct span rest = line;
    bool has_method = span_cut(&rest, ' ', &method);

    if ((has_method || method.length) && !http_is_method(method))
        return PARSE_ERROR;
    if (whole)
        return span_contains(rest, " HTTP/1.") ? PARSE_COMPLETE : PARSE_ERROR;
    return line.length > HTTP_MAX_START_LINE ? PARSE_COMPLETE : PARSE_PARTIAL;
}
