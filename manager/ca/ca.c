/*
 * The certificates have what the strictest clients require: Go, rustls, and Python with
 * VERIFY_X509_STRICT.
 */
#include "manager/ca/ca.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <openssl/ec.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "base/memory.h"
#include "base/system.h"

enum {
    CA_DAYS = 3650,
    LEAF_DAYS = 7,
    BACKDATED_DAYS = 1,
    MAX_COMMON_NAME = 64,
    MAX_PEM = 1024 * 1024,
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

/*
 * This avoids X509_set_pubkey(), which sets up all of OpenSSL's encoders and slows `run`'s start.
 */
static bool set_public_key(X509 *certificate, const unsigned char point[SIGN_PUBLIC_KEY_SIZE])
{
    unsigned char *copy = OPENSSL_memdup(point, SIGN_PUBLIC_KEY_SIZE);

    if (copy && X509_PUBKEY_set0_param(
                    X509_get_X509_PUBKEY(certificate), OBJ_nid2obj(NID_X9_62_id_ecPublicKey),
                    V_ASN1_OBJECT, OBJ_nid2obj(NID_X9_62_prime256v1), copy, SIGN_PUBLIC_KEY_SIZE))
        return true;
    OPENSSL_free(copy);
    return false;
}

/* Sets the fields that a CA and a leaf have in common. The public key must be set already. */
static bool set_common_fields(X509 *certificate, X509 *issuer, const char *name, int days)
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
    unsigned char point[SIGN_PUBLIC_KEY_SIZE];

    ca->key = EVP_EC_gen("P-256");
    if (own && ca->key && sign_request_export_key(ca->key, point) && set_public_key(own, point) &&
        set_common_fields(own, own, name, CA_DAYS) &&
        add_extension(own, own, NID_basic_constraints, "critical,CA:TRUE,pathlen:0") &&
        add_extension(own, own, NID_key_usage, "critical,keyCertSign,cRLSign") &&
        X509_sign(own, ca->key, EVP_sha256()))
        return ca;
    error_set(error, "cannot make a CA: %s", ERR_error_string(ERR_get_error(), NULL));
    ca_free(ca);
    return NULL;
}

static bool add_der(X509 *certificate, struct buffer *out)
{
    unsigned char *der = NULL;
    int length = i2d_X509(certificate, &der);

    if (length > 0)
        buffer_add(out, der, (size_t)length);
    OPENSSL_free(der);
    return length > 0;
}

/* NULL on an error. */
static X509 *make_leaf(const struct ca *ca, const struct host *host,
                       const unsigned char point[SIGN_PUBLIC_KEY_SIZE])
{
    X509 *issuer = ca->certificate;
    X509 *leaf = X509_new();
    char names[sizeof("DNS:") + HOST_MAX_NAME];

    /* A host in normal form has no comma, so it cannot add a name to this list. */
    snprintf(names, sizeof(names), "%s:%s", host->address.family ? "IP" : "DNS", host->name);
    if (leaf && set_public_key(leaf, point) &&
        set_common_fields(leaf, issuer, host->name, LEAF_DAYS) &&
        add_extension(leaf, issuer, NID_basic_constraints, "critical,CA:FALSE") &&
        add_extension(leaf, issuer, NID_key_usage, "critical,digitalSignature") &&
        add_extension(leaf, issuer, NID_ext_key_usage, "serverAuth") &&
        add_extension(leaf, issuer, NID_subject_alt_name, names) &&
        add_extension(leaf, issuer, NID_authority_key_identifier, "keyid:always") &&
        X509_sign(leaf, ca->key, EVP_PKEY_is_a(ca->key, "ED25519") ? NULL : EVP_sha256()))
        return leaf;
    X509_free(leaf);
    return NULL;
}

/* Returns NULL on success, or else a description of the problem. */
static const char *parse_pem(struct ca *ca, BIO *certificates, BIO *key)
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
    for (X509 *next = X509_self_signed(own, 0) == 1 ? NULL : X509_dup(own); next;
         next = PEM_read_bio_X509(certificates, NULL, NULL, "")) {
        add_der(next, &ca->chain);
        X509_free(next);
    }
    if (buffer_length(&ca->chain) > SIGN_MAX_ANSWER / 2)
        return "its chain of certificates is larger than 32 KiB";
    X509 *trial = make_leaf(ca, &(struct host){.name = "trial.invalid"},
                            (unsigned char[SIGN_PUBLIC_KEY_SIZE]){0});
    const char *problem = trial ? NULL : "it cannot sign; it needs a subject key identifier";
    X509_free(trial);
    return problem;
}

static BIO *open_buffer(const struct buffer *buffer)
{
    return BIO_new_mem_buf(buffer_span(buffer).data, (int)buffer_length(buffer));
}

struct ca *ca_load(const char *certificate_file, const char *key_file, struct error *error)
{
    struct buffer certificates = {0}, key = {0};
    struct ca *ca = memory_new(sizeof(*ca));
    bool loaded = (system_read_file(certificate_file, MAX_PEM, &certificates) ||
                   error_system(error, "read the CA's certificate %s", certificate_file)) &&
                  (system_read_file(key_file, MAX_PEM, &key) ||
                   error_system(error, "read the CA's key %s", key_file));
    BIO *first = open_buffer(&certificates), *second = open_buffer(&key);
    const char *problem = first && second ? parse_pem(ca, first, second) : "out of memory";

    if (loaded && problem)
        loaded = error_set(error, "cannot use the CA in %s and %s: %s", certificate_file, key_file,
                           problem);
    BIO_free(first);
    BIO_free(second);
    buffer_free(&certificates);
    buffer_free(&key);
    ERR_clear_error();
    if (loaded)
        return ca;
    ca_free(ca);
    return NULL;
}

void ca_free(struct ca *ca)
{
    if (!ca)
        return;
    EVP_PKEY_free(ca->key);
    X509_free(ca->certificate);
    buffer_free(&ca->chain);
    free(ca);
}

/* Adds what has been written to the memory BIO, and frees the BIO. */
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

static bool parse_normal_host(const char name[HOST_MAX_NAME + 1], struct host *host)
{
    struct span text = {.data = name, .length = strnlen(name, HOST_MAX_NAME + 1)};
    struct address address;

    if (address_parse(text, &address))
        host_from_address(host, &address);
    else if (host_parse_ascii(text, host))
        return false;
    return span_is(text, host->name);
}

static bool is_on_curve(const unsigned char bytes[SIGN_PUBLIC_KEY_SIZE])
{
    EC_GROUP *curve = EC_GROUP_new_by_curve_name(NID_X9_62_prime256v1);
    EC_POINT *point = curve ? EC_POINT_new(curve) : NULL;
    bool is_valid = point && bytes[0] == POINT_CONVERSION_UNCOMPRESSED &&
                    EC_POINT_oct2point(curve, point, bytes, SIGN_PUBLIC_KEY_SIZE, NULL);

    EC_POINT_free(point);
    EC_GROUP_free(curve);
    return is_valid;
}

bool ca_sign(const struct ca *ca, const struct sign_request *request, struct buffer *out)
{
    struct host host;
    X509 *leaf = parse_normal_host(request->name, &host) && is_on_curve(request->public_key)
                     ? make_leaf(ca, &host, request->public_key)
                     : NULL;
    bool is_signed = leaf && add_der(leaf, out);

    if (is_signed)
        buffer_add_span(out, buffer_span(&ca->chain));
    X509_free(leaf);
    ERR_clear_error();
    return is_signed;
}
