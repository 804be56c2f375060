/* A worker's TLS settings, trusted roots and cache of certificates. Each is made on first use. */
#pragma once

#include "base/table.h"
#include "proxy/tls/ca.h"

enum {
    TLS_MAX_CACHED_LEAVES = 1024
};

struct tls_context {
    const struct ca *ca; /* borrowed; NULL if nothing is inspected */
    struct span roots;   /* borrowed; PEM, read before any sandbox could change it */

    struct buffer extra_roots;

    SSL_CTX *server_ctx, *client_ctx;
    EVP_PKEY *leaf_key; /* one for all hosts */
    struct table leaves;
    time_t leaves_since;
};

/* Both return a connection that the caller owns, or NULL. */

/* Stands in for `host`. */
SSL *tls_accept_as(struct tls_context *context, const struct host *host);
/* Its handshake succeeds only if the peer proves to be `host`. */
SSL *tls_connect_to(struct tls_context *context, const struct host *host, bool offers_http2);

/* Replaces the roots that are trusted besides the system's. */
void tls_context_extend_roots(struct tls_context *context, struct span pem);
/* Empties the cache. A connection keeps the certificate that it has. */
void tls_context_forget_leaves(struct tls_context *context);
void tls_context_free(struct tls_context *context);
