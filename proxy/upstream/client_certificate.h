/*
 * An inspected origin that asks for a client certificate. postern has none to give, and goes on
 * without one, since for many origins it is optional. These tell the cause if that fails.
 */
#pragma once

#include "proxy/io/conn.h"
#include "proxy/request/request.h"

/* Before the handshake. */
void client_certificate_watch(SSL *tls);
/*
 * For a new connection that failed before any response. Under TLS 1.3 that is after the handshake.
 * Fails the request and returns true if the origin had asked.
 */
bool client_certificate_fail(const struct conn *conn, struct request *request);
/* nginx and others refuse in HTTP. The response passes, and the operator gets a notice. */
void client_certificate_notice(const struct conn *conn, struct request *request, int status);
