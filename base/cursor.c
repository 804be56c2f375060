#include "base/cursor.h"

struct span cursor_bytes(struct cursor *cursor, size_t count)
{
    if (cursor->failed || count > cursor->rest.length) {
        *cursor = (struct cursor){.failed = true};
        return (struct span){0};
    }
    struct span bytes = span_first(cursor->rest, count);
    cursor->rest = span_after(cursor->rest, count);
    return bytes;
}

uint32_t cursor_number(struct cursor *cursor, size_t width)
{
    struct span bytes = cursor_bytes(cursor, width);
    uint32_t number = 0;

    for (size_t i = 0; i < bytes.length; i++)
        number = number << 8 | (uint8_t)bytes.data[i];
    return number;
}

struct cursor cursor_vector(struct cursor *cursor, size_t width)
{
    struct span bytes = cursor_bytes(cursor, cursor_number(cursor, width));

    return (struct cursor){.rest = bytes, .failed = cursor->failed};
}

bool cursor_finished(const struct cursor *cursor)
{
    return !cursor->failed && !cursor->rest.length;
}
