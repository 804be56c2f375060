/*
 * Opens the connection for a request that has passed the gate, and verifies the origin.
 *
 *   [find the parent] -> dial -> [ask the parent to CONNECT] -> [TLS]
 */
#pragma once

#include "proxy/http1/parse.h"
#include "proxy/request/request.h"
#include "proxy/upstream/dial.h"

enum tls_mode {
    NO_TLS,
    TLS_HTTP1,
    TLS_ANY_HTTP
};

/* A zeroed one is ready. */
struct connector {
    struct dial *dial;
    struct upstream upstream;          /* the caller may take over the stream after IO_OK */
    struct parent_state *parent_state; /* while it deals with a parent */
    struct late_answer *late;          /* if the request passed with a partial answer */
    bool expects_addresses;            /* from that */
    bool has_begun, is_through;
};

/* IO_WAIT, IO_OK, or IO_FAILED with the request's `failure` set. */
enum io connector_step(struct connector *connector, struct request *request,
                       enum tls_mode tls_mode);
/* Closes what it holds, and leaves it ready again. */
void connector_clear(struct connector *connector);
