/* A queue of bytes that grows. A zeroed buffer is empty and ready. Its user sets the limit. */
#pragma once

#include "base/span.h"

struct buffer {
    char *data;
    size_t start, end, capacity;
};

static inline size_t buffer_length(const struct buffer *buffer)
{
    return buffer->end - buffer->start;
}

/* Valid until something is added to the buffer, or it is freed. */
static inline struct span buffer_span(const struct buffer *buffer)
{
    return (struct span){.data = buffer->data ? buffer->data + buffer->start : "",
                         .length = buffer_length(buffer)};
}

/* The slow part of buffer_reserve(). */
void buffer_make_room(struct buffer *buffer, size_t count);

/* Room for `count` more bytes, of which buffer_commit() then keeps some. */
static inline char *buffer_reserve(struct buffer *buffer, size_t count)
{
    if (!buffer->data || buffer->capacity - buffer->end < count)
        buffer_make_room(buffer, count);
    return buffer->data + buffer->end;
}

void buffer_commit(struct buffer *buffer, size_t count);

static inline void buffer_add(struct buffer *buffer, const void *data, size_t length)
{
    if (!length)
        return;
    memcpy(buffer_reserve(buffer, length), data, length);
    buffer->end += length;
}

static inline void buffer_add_span(struct buffer *buffer, struct span span)
{
    buffer_add(buffer, span.data, span.length);
}

static inline void buffer_add_text(struct buffer *buffer, const char *text)
{
    buffer_add(buffer, text, strlen(text));
}

static inline void buffer_add_byte(struct buffer *buffer, char byte)
{
    *buffer_reserve(buffer, 1) = byte;
    buffer->end++;
}

void buffer_add_decimal(struct buffer *buffer, uint64_t number);
/* A big-endian number of `width` bytes. */
void buffer_add_number(struct buffer *buffer, uint64_t number, size_t width);
/* Bytes that are not visible ASCII, and those in `also`, are added as %XX. */
void buffer_add_escaped(struct buffer *buffer, struct span span, const char *also);
void buffer_format(struct buffer *buffer, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* The contents with a NUL after them. */
const char *buffer_text(struct buffer *buffer);
/* Appends all of `from`, without a copy if `to` is empty, and frees it. */
void buffer_move(struct buffer *to, struct buffer *from);
void buffer_consume(struct buffer *buffer, size_t count);
void buffer_clear(struct buffer *buffer);
void buffer_free(struct buffer *buffer);
