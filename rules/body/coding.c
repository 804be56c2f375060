#include "rules/body/coding.h"

#include <stdlib.h>

#include <zlib.h>
#include <zstd.h>

#include "base/memory.h"

enum {
    HEADER_SIZE = 5, /* bytes that are checked before decoding begins */
    /* Bytes for one call. They may all be tiny blocks, each with tables that must be built. */
    INPUT_PIECE = 4 * 1024,
    GZIP_BITS = 16 + MAX_WBITS,
    ZLIB_MEMORY = 40 * 1024, /* its window and tables */
    ZSTD_WINDOW_LOG = 25,    /* 32 MiB; RFC 9659 lets a sender use 8 MB */
};

struct body_decoder {
    enum {
        CODING_GZIP,
        CODING_DEFLATE,
        CODING_ZSTD
    } coding;
    bool has_begun;
    z_stream zlib;
    ZSTD_DCtx *zstd;
};

struct body_decoder *body_decoder_new(struct span name)
{
    bool is_gzip = span_is_nocase(name, "gzip") || span_is_nocase(name, "x-gzip");
    bool is_zstd = span_is_nocase(name, "zstd");

    if (!is_gzip && !is_zstd && !span_is_nocase(name, "deflate"))
        return NULL;
    struct body_decoder *decoder = memory_new(sizeof(*decoder));
    decoder->coding = is_gzip ? CODING_GZIP : is_zstd ? CODING_ZSTD : CODING_DEFLATE;
    if (is_zstd ? !(decoder->zstd = ZSTD_createDCtx())
                : inflateInit2(&decoder->zlib, is_gzip ? GZIP_BITS : MAX_WBITS) != Z_OK)
        abort();
    if (is_zstd)
        ZSTD_DCtx_setParameter(decoder->zstd, ZSTD_d_windowLogMax, ZSTD_WINDOW_LOG);
    return decoder;
}

size_t body_decoder_memory(const struct body_decoder *decoder)
{
    if (!decoder)
        return 0;
    return sizeof(*decoder) + (decoder->zstd ? ZSTD_sizeof_DCtx(decoder->zstd) : ZLIB_MEMORY);
}

void body_decoder_free(struct body_decoder *decoder)
{
    if (!decoder)
        return;
    if (decoder->zstd)
        ZSTD_freeDCtx(decoder->zstd);
    else
        inflateEnd(&decoder->zlib);
    free(decoder);
}

/*
 * An origin may ignore Content-Encoding, so the encoded bytes must not be a valid body themselves.
 * Each coding's usual first bytes ensure that. An origin may also take "deflate" for raw deflate
 * data. zlib's header then begins a stored block, whose two lengths must not agree.
 */
static bool has_plain_header(const struct body_decoder *decoder, struct span input)
{
    const uint8_t *bytes = (const uint8_t *)input.data;

    if (decoder->coding == CODING_DEFLATE)
        return bytes[0] == 0x78 &&
               !((bytes[1] ^ bytes[3]) == 0xff && (bytes[2] ^ bytes[4]) == 0xff);
    return span_starts(input, decoder->coding == CODING_GZIP ? "\x1f\x8b" : "\x28\xb5\x2f\xfd");
}

static enum coding_result decode_zlib(z_stream *stream, struct span *input, struct buffer *out)
{
    struct span piece = span_first(*input, INPUT_PIECE);

    stream->next_in = (Bytef *)piece.data;
    stream->avail_in = (uInt)piece.length;
    stream->next_out = (Bytef *)buffer_reserve(out, CODING_PIECE);
    stream->avail_out = CODING_PIECE;
    int result = inflate(stream, Z_NO_FLUSH);
    *input = span_after(*input, piece.length - stream->avail_in);
    buffer_commit(out, CODING_PIECE - stream->avail_out);
    if (result == Z_STREAM_END)
        return CODING_END;
    return result == Z_OK || result == Z_BUF_ERROR ? CODING_MORE : CODING_DAMAGED;
}

static enum coding_result decode_zstd(ZSTD_DCtx *context, struct span *input, struct buffer *out)
{
    ZSTD_inBuffer from = {.src = input->data, .size = span_first(*input, INPUT_PIECE).length};
    ZSTD_outBuffer to = {.dst = buffer_reserve(out, CODING_PIECE), .size = CODING_PIECE};
    size_t result = ZSTD_decompressStream(context, &to, &from);

    *input = span_after(*input, from.pos);
    buffer_commit(out, to.pos);
    return ZSTD_isError(result) ? CODING_DAMAGED : result ? CODING_MORE : CODING_END;
}

enum coding_result body_decode(struct body_decoder *decoder, struct span *input, struct buffer *out)
{
    if (!decoder->has_begun && input->length < HEADER_SIZE)
        return CODING_MORE;
    if (!decoder->has_begun && !has_plain_header(decoder, *input))
        return CODING_DAMAGED;
    decoder->has_begun = true;
    return decoder->zstd ? decode_zstd(decoder->zstd, input, out)
                         : decode_zlib(&decoder->zlib, input, out);
}
