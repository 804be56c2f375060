/* The CA that signs certificates for inspected hosts. */
#pragma once

#include <openssl/x509.h>

#include "base/buffer.h"
#include "base/error.h"
#include "rules/host.h"

enum {
    AUTHORITY_LEAF_DAYS = 7
};

struct authority {
    EVP_PKEY *key;
    X509 *certificate;
    STACK_OF(X509) * chain; /* sent after each leaf: for an intermediate CA; else NULL */
};

/* `name` sets this CA apart from others in a trust store. NULL on an error. */
struct authority *authority_new(const char *name, struct error *error);
/* From PEM: the CA's certificate and any above it, and its key. NULL on an error. */
struct authority *authority_load(struct span certificates, struct span key, struct error *error);
/* NULL is fine. */
void authority_free(struct authority *authority);

void authority_add_pem(const struct authority *authority, struct buffer *out);
void authority_add_key_pem(const struct authority *authority, struct buffer *out);
/* The caller owns the certificate. NULL on an error. */
X509 *authority_sign(const struct authority *authority, const struct host *host, EVP_PKEY *key);
