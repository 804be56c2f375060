#include "manager/ca/ca.h"

#include <openssl/x509v3.h>

#include "tests/unit/unit.h"

/* Returns the leaf, or NULL if the CA refuses. */
static X509 *sign(const struct ca *ca, const struct sign_request *request)
{
    struct buffer der = {0};
    bool is_signed = ca_sign(ca, request, &der);
    const unsigned char *next = (const unsigned char *)buffer_span(&der).data;
    X509 *leaf = d2i_X509(NULL, &next, (long)buffer_length(&der));

    assert_int_equal(is_signed, leaf != NULL);
    buffer_free(&der);
    return leaf;
}

TEST(only_a_leaf_for_one_host_in_normal_form_is_signed)
{
    static const char *const good[] = {"a.test", "192.0.2.1", "2001:db8::1"};
    static const char *const bad[] = {"",        "*.a.test", "a.test,DNS:b.test", "A.test",
                                      "a.test.", "a b.test", "[2001:db8::1]",     "2001:db8:0::1"};
    struct error error;
    struct ca *ca = ca_new("test", &error);
    struct sign_request request = {.name = ""};

    assert_true(sign_request_export_key(ca->key, request.public_key));
    for (size_t i = 0; i < COUNT(good); i++) {
        snprintf(request.name, sizeof(request.name), "%s", good[i]);
        X509 *leaf = sign(ca, &request);
        assert_non_null(leaf);
        assert_int_equal(X509_verify(leaf, ca->key), 1);
        assert_int_equal(X509_check_ca(leaf), 0);
        assert_int_equal(X509_get_extended_key_usage(leaf), XKU_SSL_SERVER);
        assert_int_equal(i ? X509_check_ip_asc(leaf, good[i], 0)
                           : X509_check_host(leaf, good[i], 0, 0, NULL),
                         1);
        X509_free(leaf);
    }
    for (size_t i = 0; i < COUNT(bad); i++) {
        snprintf(request.name, sizeof(request.name), "%s", bad[i]);
        assert_null(sign(ca, &request));
    }
    memset(request.name, 'a', sizeof(request.name));
    assert_null(sign(ca, &request));
    snprintf(request.name, sizeof(request.name), "a.test");
    request.public_key[1] ^= 1;
    assert_null(sign(ca, &request));
    ca_free(ca);
}

int test_ca(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_leaf_for_one_host_in_normal_form_is_signed),
    };

    return cmocka_run_group_tests_name("ca", tests, NULL, NULL);
}
