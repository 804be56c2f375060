#include "proxy/upstream/client_certificate.h"

#include <stdio.h>

#include <openssl/ssl.h>

#include "rules/inspection.h"

/* OpenSSL calls this on a client when the server's CertificateRequest has come. */
static int note_request(SSL *tls, void *unused)
{
    (void)unused;
    SSL_set_app_data(tls, tls);
    return 1;
}

void client_certificate_watch(SSL *tls)
{
    SSL_set_cert_cb(tls, note_request, NULL);
}

static bool was_requested(const struct conn *conn)
{
    return conn && conn->tls && SSL_get_app_data(conn->tls);
}

/* An HTTP/2 origin that resets one stream has accepted the connection. */
static bool has_ended(const struct conn *conn)
{
    return !SSL_is_init_finished(conn->tls) || conn->tls_state != IO_OK ||
           conn->read_state != IO_OK || conn->write_failed;
}

static const char *make_detail(struct request *request)
{
    struct facts facts = request_facts(request, NULL);
    struct buffer text = {0};

    buffer_add_text(&text, DETAIL_CLIENT_CERTIFICATE REMEDY_MARK);
    inspection_explain_remedy(request->sandbox->policy, &facts, &text);
    const char *detail = arena_span(&request->arena, buffer_span(&text));
    buffer_free(&text);
    return detail;
}

bool client_certificate_fail(const struct conn *conn, struct request *request)
{
    if (!was_requested(conn) || !has_ended(conn))
        return false;
    request_fail(request, REASON_ORIGIN_TLS, 0, make_detail(request));
    return true;
}

void client_certificate_notice(const struct conn *conn, struct request *request, int status)
{
    if ((status != 400 && status != 403 && status != 496) || !was_requested(conn))
        return;
    struct facts facts = request_facts(request, NULL);
    struct explanation explanation;

    explain(&facts, &(struct decision){.reason = REASON_ORIGIN_TLS, .detail = make_detail(request)},
            &explanation);
    snprintf(explanation.why, sizeof(explanation.why),
             "the origin answered %d, perhaps because " DETAIL_CLIENT_CERTIFICATE, status);
    sandbox_notify(request->sandbox, VERDICT_ALLOW, &explanation);
}
