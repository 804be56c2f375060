/*
 * The bounded reader for binary wire data. Reading past the end gives zeros and sets `failed`,
 * which stays set, so a parser reads a whole structure and checks once.
 */
#pragma once

#include "base/span.h"

struct cursor {
    struct span rest;
    bool failed;
};

struct span cursor_bytes(struct cursor *cursor, size_t count);
/* A big-endian number of one to four bytes. */
uint32_t cursor_number(struct cursor *cursor, size_t width);
/* A length of `width` bytes, and a cursor over that many bytes after it. */
struct cursor cursor_vector(struct cursor *cursor, size_t width);
/* Everything was read, and nothing more. */
bool cursor_finished(const struct cursor *cursor);
