#pragma once

#include "base/buffer.h"

void base64_encode(struct span bytes, struct buffer *out);
/* White space is skipped. False, with nothing added, if it is not base64. */
bool base64_decode(struct span text, struct buffer *out);
