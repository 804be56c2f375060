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
/* Reads a big-endian number of one to four bytes. */
uint32_t cursor_number(struct cursor *cursor, size_t width);
/* Reads a length prefix of `width` bytes, and returns a cursor over that many following bytes. */
struct cursor cursor_vector(struct cursor *cursor, size_t width);
/* Whether the reads consumed exactly all of the input. */
bool cursor_finished(const struct cursor *cursor);
