/*
 * The parser of HTTP/1 heads and trailers. What it accepts has one meaning. It is strict with
 * requests. In a response it repairs a bare LF and a folded field.
 */
#pragma once

#include "base/buffer.h"
#include "proxy/http/message.h"

enum {
    HTTP_MAX_START_LINE = 16 * 1024
};

enum parse_result {
    PARSE_PARTIAL,
    PARSE_COMPLETE,
    PARSE_ERROR
};

/* Remembers how far the search for the empty line has come. A zeroed one is ready. */
struct scanner {
    size_t checked; /* bytes of complete lines */
    struct http_error error;
    bool has_repaired; /* a response was repaired, so the connection must not be reused */
};

/*
 * Each takes one section off `in` once it is complete, copies it to `arena`, and is then ready for
 * the next. After PARSE_ERROR, a request's method and target are set if they could be read.
 */
enum parse_result parse_request(struct scanner *scanner, struct buffer *in, struct arena *arena,
                                struct head *head);
enum parse_result parse_response(struct scanner *scanner, struct buffer *in, struct arena *arena,
                                 struct span method, struct head *head);
enum parse_result parse_trailers(struct scanner *scanner, struct buffer *in, struct arena *arena,
                                 const struct head *head, struct fields *trailers);

/* Whether a connection's first bytes are an HTTP/1 request line. It fails as early as it can. */
enum parse_result parse_looks_like_request(struct span first_bytes);
/* Whether the bytes may stand in a field's value. */
bool parse_is_field_text(struct span text);
