/*
 * A worker's leaf certificates for inspected hosts: a cache, and the client of the signer.
 *
 * Handshakes that need the same certificate share one signing. While the signer is busy, handshakes
 * wait in a queue for each sandbox, and the queues take turns. A queue entry belongs to a
 * connection, so the limits on connections bound the queues.
 */
#pragma once

#include <openssl/x509.h>

#include "base/table.h"
#include "proxy/io/loop.h"
#include "proxy/tls/sign_request.h"

enum {
    LEAVES_MAX_CACHED = 1024,
    LEAVES_MAX_PENDING = 4, /* requests that the signer has yet to answer */
};

enum leaf_state {
    LEAF_READY,
    LEAF_PENDING,
    LEAF_FAILED
};

/* Requests wait until leaves_connect(). They wait for it again if the signer dies. */
struct leaves *leaves_new(struct loop *loop);
/*
 * Takes ownership of a connection to a signer, and repeats the requests that have no answer. With
 * -1, every request that needs the signer fails.
 */
void leaves_connect(struct leaves *leaves, int signer);
/* Empties the cache. A connection keeps the certificate that it has. */
void leaves_forget(struct leaves *leaves);
/* Every leaf_request must have been freed. */
void leaves_free(struct leaves *leaves);

/* Asks for the certificate that one handshake needs. */
struct leaf_request *leaf_request_new(struct leaves *leaves, const struct host *host);
/* Gives `tls` the certificate and its key. After LEAF_PENDING, `task` is woken to poll again. */
enum leaf_state leaf_request_poll(struct leaf_request *request, SSL *tls, struct task *task);
/* NULL is fine. */
void leaf_request_free(struct leaf_request *request);
