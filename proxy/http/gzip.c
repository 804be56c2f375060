#include "proxy/http/gzip.h"

#include <stdlib.h>

#include <zlib.h>

#include "base/memory.h"

enum {
    EITHER_HEADER = 32 + MAX_WBITS, /* gzip's or zlib's */
    ZLIB_MEMORY = 40 * 1024,        /* its window and tables */
};

struct gzip_decoder {
    z_stream stream;
    struct buffer unread;
    bool may_be_raw, is_inside_member, has_filled_piece;
};

struct gzip_decoder *gzip_decoder_new(bool may_be_raw)
{
    struct gzip_decoder *decoder = memory_new(sizeof(*decoder));

    if (inflateInit2(&decoder->stream, EITHER_HEADER) != Z_OK)
        abort();
    decoder->may_be_raw = may_be_raw;
    return decoder;
}

size_t gzip_decoder_memory(const struct gzip_decoder *decoder)
{
    return decoder ? sizeof(*decoder) + ZLIB_MEMORY + decoder->unread.capacity : 0;
}

void gzip_decoder_free(struct gzip_decoder *decoder)
{
    if (!decoder)
        return;
    inflateEnd(&decoder->stream);
    buffer_free(&decoder->unread);
    free(decoder);
}

/* No encoder begins raw deflate data with gzip's first byte, or with zlib's. */
static bool begins_header(uint8_t byte)
{
    return byte == 0x1f || (byte & 0x8f) == Z_DEFLATED;
}

bool gzip_decode(struct gzip_decoder *decoder, struct span data, struct buffer *out)
{
    z_stream *stream = &decoder->stream;

    buffer_add_span(&decoder->unread, data);
    if (!gzip_has_more(decoder))
        return true;
    struct span unread = buffer_span(&decoder->unread);
    if (!decoder->is_inside_member)
        inflateReset2(stream, decoder->may_be_raw && !begins_header((uint8_t)unread.data[0])
                                  ? -MAX_WBITS
                                  : EITHER_HEADER);
    stream->next_in = (Bytef *)unread.data;
    stream->avail_in = (uInt)unread.length;
    stream->next_out = (Bytef *)buffer_reserve(out, GZIP_PIECE);
    stream->avail_out = GZIP_PIECE;
    int result = inflate(stream, Z_NO_FLUSH);
    buffer_consume(&decoder->unread, unread.length - stream->avail_in);
    buffer_commit(out, GZIP_PIECE - stream->avail_out);
    decoder->is_inside_member = result != Z_STREAM_END;
    decoder->has_filled_piece = decoder->is_inside_member && !stream->avail_out;
    return result == Z_OK || result == Z_STREAM_END || result == Z_BUF_ERROR;
}

bool gzip_has_more(const struct gzip_decoder *decoder)
{
    return decoder && (decoder->has_filled_piece || buffer_length(&decoder->unread));
}

bool gzip_is_whole(const struct gzip_decoder *decoder)
{
    return !decoder || !decoder->is_inside_member;
}
