/* The phase in which a connection's bytes are relayed unread. */
#pragma once

#include "proxy/listen/client.h"
#include "proxy/request/request.h"

/* What the client is waiting for, and so how it can be told of a failure. */
enum reply_protocol {
    REPLY_CONNECT, /* a response to CONNECT */
    REPLY_TLS,     /* a ServerHello */
    REPLY_RAW,     /* an unknown protocol */
};

/* These two take over the request. */

/* Takes the request through the gate, connects, and relays. */
enum step tunnel_enter(struct client *client, struct request *request,
                       enum reply_protocol reply_protocol);
/* Relays to an origin that is already connected. Takes over that connection. */
enum step tunnel_enter_open(struct client *client, struct request *request, struct conn *origin);

/* Tells the client that its request has failed, and closes. The phase still owns the request. */
enum step tunnel_refuse(struct client *client, struct request *request,
                        enum reply_protocol reply_protocol);
/* Queues the 200 response that opens a CONNECT tunnel. */
void tunnel_send_established(struct client *client);
