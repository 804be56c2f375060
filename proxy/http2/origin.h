/* An HTTP/2 connection to an origin. Exchanges reach it through HTTP2_BACKEND. */
#pragma once

#include "proxy/io/conn.h"

struct http2_origin;

/* Between exchanges: answers what the origin sends unasked. False if it cannot be used again. */
bool http2_origin_idle(struct http2_origin *origin, struct conn *conn);
/* Queues a GOAWAY, unless an exchange is under way. */
void http2_origin_goaway(struct http2_origin *origin, struct conn *conn);
/* For both, NULL is fine. */
size_t http2_origin_memory(const struct http2_origin *origin);
void http2_origin_free(struct http2_origin *origin);
