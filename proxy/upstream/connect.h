/* Opens the connection for a request that has passed the gate, and verifies the origin. */
#pragma once

#include "proxy/request.h"
#include "proxy/upstream/dial.h"

/* A zeroed one is ready. */
struct connector {
    struct dial *dial;
    struct upstream upstream; /* the caller may take over the stream after IO_OK */
};

/* IO_WAIT, IO_OK, or IO_FAILED with the request's `failure` set. */
enum io connector_step(struct connector *connector, struct request *request, bool with_tls);
/* Closes what it holds, and leaves it ready again. */
void connector_clear(struct connector *connector);
