/* The CA that signs certificates for inspected hosts. Only the signer may create or load one. */
#pragma once

#include <openssl/x509.h>

#include "base/buffer.h"
#include "base/error.h"
#include "proxy/tls/sign_request.h"

struct ca {
    EVP_PKEY *key;
    X509 *certificate;
    struct buffer chain; /* in DER: an intermediate CA's certificate, and those above it */
};

/* `name` sets this CA apart from others in a trust store. NULL on an error. */
struct ca *ca_new(const char *name, struct error *error);
/* From PEM files: the CA's certificate and any above it, and its key. NULL on an error. */
struct ca *ca_load(const char *certificate_file, const char *key_file, struct error *error);
/* Accepts NULL. */
void ca_free(struct ca *ca);

void ca_add_pem(const struct ca *ca, struct buffer *out);
void ca_add_key_pem(const struct ca *ca, struct buffer *out);
/*
 * Adds a server's certificate for the request's host to `out`, and then the chain, in DER. Returns
 * false unless the name is one host in normal form, and the key is on the curve.
 */
bool ca_sign(const struct ca *ca, const struct sign_request *request, struct buffer *out);
