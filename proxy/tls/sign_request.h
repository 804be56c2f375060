/*
 * The protocol between the proxy and the signer (manager/ca/signer.h), the process that holds the
 * CA's key.
 *
 * The manager makes a SOCK_SEQPACKET pair for each worker, and sends one end to the signer and the
 * other to the proxy. The worker sends a `struct sign_request` in each packet. The signer answers
 * each request with one packet, in order: the leaf certificate in DER, followed by the CA's chain
 * if the CA is an intermediate one. If the signer refuses, the packet is a single byte.
 */
#pragma once

#include <openssl/core_names.h>
#include <openssl/evp.h>

#include "rules/host.h"

enum {
    SIGN_PUBLIC_KEY_SIZE = 65,
    SIGN_MAX_ANSWER = 64 * 1024,
};

struct sign_request {
    char name[HOST_MAX_NAME + 1];                   /* as in a `struct host` */
    unsigned char public_key[SIGN_PUBLIC_KEY_SIZE]; /* an uncompressed point on P-256 */
};

static inline bool sign_request_export_key(const EVP_PKEY *key,
                                           unsigned char public_key[SIGN_PUBLIC_KEY_SIZE])
{
    return EVP_PKEY_get_octet_string_param(key, OSSL_PKEY_PARAM_ENCODED_PUBLIC_KEY, public_key,
                                           SIGN_PUBLIC_KEY_SIZE, NULL);
}
