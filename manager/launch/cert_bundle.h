/* Lists of certificates as clients want them: PEM bundles, and Java's key stores. */
#pragma once

#include "base/buffer.h"

/* Appends the certificates in `pem`, and nothing else of it: such a file may hold a key. */
void cert_bundle_copy(struct span pem, struct buffer *out);
/*
 * Fills the new `out` with a JKS store, with Java's default password. It has the certificates in
 * `pem` and, if `existing` is a JKS store, its entries.
 */
void cert_bundle_to_java(struct span pem, struct span existing, struct buffer *out);
