/* Decodes a body in the gzip or deflate coding, a bounded piece at a time. */
#pragma once

#include "base/buffer.h"

enum {
    GZIP_PIECE = 64 * 1024
};

/* With `may_be_raw`, it also takes deflate data without a header, as some servers send it. */
struct gzip_decoder *gzip_decoder_new(bool may_be_raw);
/* For both, NULL is fine. */
size_t gzip_decoder_memory(const struct gzip_decoder *decoder);
void gzip_decoder_free(struct gzip_decoder *decoder);

/* Takes `data`, which may be empty, and appends at most GZIP_PIECE bytes. False if it is damaged.
 */
bool gzip_decode(struct gzip_decoder *decoder, struct span data, struct buffer *out);
/* Whether it can go on without more data. NULL is fine. */
bool gzip_has_more(const struct gzip_decoder *decoder);
/* Whether the body may end here. NULL is fine. */
bool gzip_is_whole(const struct gzip_decoder *decoder);
