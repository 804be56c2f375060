/*
 * Decodes a request's body from gzip, deflate or zstd. The origin gets the encoded bytes, so this
 * accepts only what every decoder reads alike: one member or frame, with nothing after it.
 */
#pragma once

#include "base/buffer.h"

enum {
    CODING_PIECE = 128 * 1024
};

enum coding_result {
    CODING_MORE, /* call again, with more input if none was taken and nothing was produced */
    CODING_END,
    CODING_DAMAGED,
};

/* `name` is the value of Content-Encoding. Returns NULL if it is none of the three codings. */
struct body_decoder *body_decoder_new(struct span name);
/* NULL is fine for these two. */
size_t body_decoder_memory(const struct body_decoder *decoder);
void body_decoder_free(struct body_decoder *decoder);

/*
 * Takes bytes off the front of `input`, and appends at most CODING_PIECE bytes to `out`. The input
 * must begin with what the last call left.
 */
enum coding_result body_decode(struct body_decoder *decoder, struct span *input,
                               struct buffer *out);
