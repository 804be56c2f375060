#pragma once

#include "base/span.h"

enum {
    SHA256_TEXT = 65
};

/* Writes the SHA-256 digest of `data` in lower-case hexadecimal. */
void sha256_text(struct span data, char text[SHA256_TEXT]);
