/* The profile is what the strictest clients demand: Python's VERIFY_X509_STRICT, Go and rustls. */
#include "proxy/tls/ca.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "base/memory.h"
#include "base/system.h"

enum {
    CA_DAYS = 3650,
    BACKDATED_DAYS = 1,
    MAX_COMMON_NAME = 64
};

static bool add_name_part(X509 *certificate, const char *field, const char *value)
{
    return X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), field, MBSTRING_ASC,
                                      (const unsigned char *)value, -1, -1, 0);
}

static bool add_extension(X509 *certificate, X509 *issuer, int nid, const char *value)
{
    X509V3_CTX context = {0};

    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    X509_EXTENSION *extension = X509V3_EXT_nconf_nid(NULL, &context, nid, value);
    bool added = extension && X509_add_ext(certificate, extension, -1);
    X509_EXTENSION_free(extension);
    return added;
}

/* X509_set_pubkey() would set up all of OpenSSL's encoders and decoders, at each `run`. */
static bool set_own_key(X509 *certificate, EVP_PKEY *key)
{
    unsigned char *point = NULL;
    size_t length = EVP_PKEY_get1_encoded_public_key(key, &point);

    if (length && X509_PUBKEY_set0_param(X509_get_X509_PUBKEY(certificate),
                                         OBJ_nid2obj(NID_X9_62_id_ecPublicKey), V_ASN1_OBJECT,
                                         OBJ_nid2obj(NID_X9_62_prime256v1), point, (int)length))
        return true;
    OPENSSL_free(point);
    return false;
}

/* What a CA and a leaf have in common. It has its key already. */
static bool fill_in(X509 *certificate, X509 *issuer, const char *name, int days)
{
    unsigned char serial[16];

    system_random(serial, sizeof(serial));
    serial[0] = (serial[0] & 0x3f) | 0x40; /* positive, and without a leading zero */
    return X509_set_version(certificate, X509_VERSION_3) &&
           ASN1_STRING_set(X509_get_serialNumber(certificate), serial, sizeof(serial)) &&
           X509_time_adj_ex(X509_getm_notBefore(certificate), -BACKDATED_DAYS, 0, NULL) &&
           X509_time_adj_ex(X509_getm_notAfter(certificate), days, 0, NULL) &&
           add_name_part(certificate, "O", "postern") &&
           (strlen(name) > MAX_COMMON_NAME || add_name_part(certificate, "CN", name)) &&
           X509_set_issuer_name(certificate, X509_get_subject_name(issuer)) &&
           add_extension(certificate, issuer, NID_subject_key_identifier, "hash");
}

struct ca *ca_new(const char *name, struct error *error)
{
    struct ca *ca = memory_new(sizeof(*ca));
    X509 *own = ca->certificate = X509_new();

    ca->key = EVP_EC_gen("P-256");
    if (own && ca->key && set_own_key(own, ca->key) && fill_in(own, own, name, CA_DAYS) &&
        add_extension(own, own, NID_basic_constraints, "critical,CA:TRUE,pathlen:0") &&
        add_extension(own, own, NID_key_usage, "critical,keyCertSign,cRLSign") &&
        X509_sign(own, ca->key, EVP_sha256()))
        return ca;
    error_set(error, "cannot make a CA: %s", ERR_error_string(ERR_get_error(), NULL));
    ca_free(ca);
    return NULL;
}

static const char *read_authority(struct ca *ca, BIO *certificates, BIO *key)
{
    X509 *own = ca->certificate = PEM_read_bio_X509(certificates, NULL, NULL, "");

    if (!own)
        return "the certificate is not PEM";
    if (!(ca->key = PEM_read_bio_PrivateKey(key, NULL, NULL, "")))
        return "the key is not PEM, or has a passphrase";
    if (!X509_check_private_key(own, ca->key))
        return "the key does not belong to the certificate";
    if (X509_check_ca(own) != 1)
        return "the certificate is not a CA's";
    if (X509_cmp_current_time(X509_get0_notAfter(own)) <= 0)
        return "the certificate has expired";
    if (X509_self_signed(own, 0) != 1 && (ca->chain = sk_X509_new_null()))
        for (X509 *next = X509_dup(own); next;
             next = PEM_read_bio_X509(certificates, NULL, NULL, ""))
            sk_X509_push(ca->chain, next);
    X509 *check = ca_sign(ca, &(struct host){.name = "trial.invalid"}, ca->key);
    const char *problem = check ? NULL : "it cannot sign; it needs a subject key identifier";
    X509_free(check);
    return problem;
}

struct ca *ca_load(struct span certificates, struct span key, struct error *error)
{
    struct ca *ca = memory_new(sizeof(*ca));
    BIO *first = BIO_new_mem_buf(certificates.data, (int)certificates.length);
    BIO *second = BIO_new_mem_buf(key.data, (int)key.length);
    const char *problem = first && second ? read_authority(ca, first, second) : "out of memory";

    BIO_free(first);
    BIO_free(second);
    ERR_clear_error();
    if (!problem)
        return ca;
    error_set(error, "%s", problem);
    ca_free(ca);
    return NULL;
}

void ca_free(struct ca *ca)
{
    if (!ca)
        return;
    EVP_PKEY_free(ca->key);
    X509_free(ca->certificate);
    sk_X509_pop_free(ca->chain, X509_free);
    free(ca);
}

/* Takes over `memory`. */
static void add_written(BIO *memory, bool written, struct buffer *out)
{
    char *text = NULL;

    if (!written)
        abort();
    long length = BIO_get_mem_data(memory, &text);
    buffer_add(out, text, (size_t)length);
    BIO_free(memory);
}

void ca_add_pem(const struct ca *ca, struct buffer *out)
{
    BIO *memory = BIO_new(BIO_s_mem());

    add_written(memory, memory && PEM_write_bio_X509(memory, ca->certificate), out);
}

void ca_add_key_pem(const struct ca *ca, struct buffer *out)
{
    BIO *memory = BIO_new(BIO_s_mem());

    add_written(memory,
                memory && PEM_write_bio_PrivateKey(memory, ca->key, NULL, NULL, 0, NULL, NULL),
                out);
}

X509 *ca_sign(const struct ca *ca, const struct host *host, EVP_PKEY *key)
{
    X509 *issuer = ca->certificate;
    X509 *leaf = X509_new();
    char names[sizeof("DNS:") + HOST_MAX_NAME];

    /* A host in normal form has no comma, so it cannot add a name to this list. */
    snprintf(names, sizeof(names), "%s:%s", host->address.family ? "IP" : "DNS", host->name);
    if (leaf && X509_set_pubkey(leaf, key) && fill_in(leaf, issuer, host->name, CA_LEAF_DAYS) &&
        add_extension(leaf, issuer, NID_basic_constraints, "critical,CA:FALSE") &&
        add_extension(leaf, issuer, NID_key_usage, "critical,digitalSignature") &&
        add_extension(leaf, issuer, NID_ext_key_usage, "serverAuth") &&
        add_extension(leaf, issuer, NID_subject_alt_name, names) &&
        add_extension(leaf, issuer, NID_authority_key_identifier, "keyid:always") &&
        X509_sign(leaf, ca->key, EVP_PKEY_is_a(ca->key, "ED25519") ? NULL : EVP_sha256()))
        return leaf;
    ERR_clear_error();
    X509_free(leaf);
    return NULL;
}
