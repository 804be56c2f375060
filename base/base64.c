#include "base/base64.h"

#include <stdlib.h>

#include <openssl/evp.h>

void base64_encode(struct span bytes, struct buffer *out)
{
    unsigned char *text = (unsigned char *)buffer_reserve(out, bytes.length / 3 * 4 + 5);

    buffer_commit(
        out, (size_t)EVP_EncodeBlock(text, (const unsigned char *)bytes.data, (int)bytes.length));
}

bool base64_decode(struct span text, struct buffer *out)
{
    EVP_ENCODE_CTX *decoder = EVP_ENCODE_CTX_new();
    unsigned char *bytes = (unsigned char *)buffer_reserve(out, text.length);
    int length = 0, last = 0;

    if (!decoder)
        abort();
    EVP_DecodeInit(decoder);
    bool decoded = EVP_DecodeUpdate(decoder, bytes, &length, (const unsigned char *)text.data,
                                    (int)text.length) >= 0 &&
                   EVP_DecodeFinal(decoder, bytes + length, &last) >= 0;
    if (decoded)
        buffer_commit(out, (size_t)length + (size_t)last);
    EVP_ENCODE_CTX_free(decoder);
    return decoded;
}
