/* The CA that signs certificates for inspected hosts. */
#pragma once

#include <openssl/x509.h>

#include "base/buffer.h"
#include "base/error.h"
#include "rules/host.h"

enum {
    CA_LEAF_DAYS = 7
};

struct ca {
    EVP_PKEY *key;
    X509 *certificate;
    STACK_OF(X509) * chain; /* sent after each leaf: for an intermediate CA; else NULL */
};

/* `name` sets this CA apart from others in a trust store. NULL on an error. */
struct ca *ca_new(const char *name, struct error *error);
/* From PEM: the CA's certificate and any above it, and its key. NULL on an error. */
struct ca *ca_load(struct span certificates, struct span key, struct error *error);
/* NULL is fine. */
void ca_free(struct ca *ca);

void ca_add_pem(const struct ca *ca, struct buffer *out);
void ca_add_key_pem(const struct ca *ca, struct buffer *out);
/* The caller owns the certificate. NULL on an error. */
X509 *ca_sign(const struct ca *ca, const struct host *host, EVP_PKEY *key);
