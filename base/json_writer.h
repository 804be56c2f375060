/* Writes JSON. The output is ASCII without control characters, so it is safe on a terminal. */
#pragma once

#include "base/buffer.h"

/* Bytes that are not UTF-8 become U+FFFD. */
void json_add_string(struct buffer *out, struct span text);

/*
 * The functions below append a member to an unfinished object, after a comma if one is needed. They
 * are inline because their keys are constants.
 */
static inline void json_add_key(struct buffer *out, const char *key)
{
    if (!span_ends(buffer_span(out), "{"))
        buffer_add_byte(out, ',');
    buffer_add_byte(out, '"');
    buffer_add_text(out, key);
    buffer_add_text(out, "\":");
}

/* Adds nothing if `text` is NULL. */
static inline void json_add_text(struct buffer *out, const char *key, const char *text)
{
    if (!text)
        return;
    json_add_key(out, key);
    json_add_string(out, span_of(text));
}

static inline void json_add_number(struct buffer *out, const char *key, uint64_t number)
{
    json_add_key(out, key);
    buffer_add_decimal(out, number);
}
