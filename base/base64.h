/* Base64 (RFC 4648). Both functions append to `out`. */
#pragma once

#include "base/buffer.h"

void base64_encode(struct span bytes, struct buffer *out);
/* Skips white space. Returns false, and appends nothing, if the text is not base64. */
bool base64_decode(struct span text, struct buffer *out);
