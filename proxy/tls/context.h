/* A worker's TLS settings and trusted roots. Each SSL_CTX is made on first use. */
#pragma once

#include "base/buffer.h"
#include "proxy/tls/leaves.h"

struct tls_context {
    struct leaves *leaves;
    struct span roots; /* borrowed; PEM, read before any sandbox could change it */
    struct buffer extra_roots;
    SSL_CTX *server_ctx, *client_ctx;
};

/*
 * Makes the server side of an inspected connection to `host`, or returns NULL. The caller owns it.
 * It has no certificate until tls_await_certificate() has returned LEAF_READY.
 */
SSL *tls_accept_as(struct tls_context *context, const struct host *host);
/* After LEAF_PENDING, `task` is woken to call this again. A client side is always ready. */
enum leaf_state tls_await_certificate(SSL *tls, struct task *task);
/* Makes a client side that verifies the peer's certificate for `host`, or returns NULL. */
SSL *tls_connect_to(struct tls_context *context, const struct host *host, bool offers_http2);

/* Replaces the roots that are trusted besides the system's. */
void tls_context_extend_roots(struct tls_context *context, struct span pem);
void tls_context_free(struct tls_context *context);
