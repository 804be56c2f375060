/* The phase in which a connection's bytes are relayed unread. */
#pragma once

#include "proxy/client.h"
#include "proxy/request.h"

/* What the client is waiting for, and so how it can be told of a failure. */
enum manner {
    MANNER_CONNECT, /* a response to CONNECT */
    MANNER_TLS,     /* a ServerHello */
    MANNER_RAW,     /* nobody knows */
};

/* These take over the request. */

/* Takes the request through the gate, connects, and relays. */
enum step passage_enter(struct client *client, struct request *request, enum manner manner);
/* Relays to an origin that is already connected. Takes over its stream. */
enum step passage_enter_open(struct client *client, struct request *request, struct stream *origin);

/* Tells the client that its request has failed, and closes. The phase still owns the request. */
enum step passage_refuse(struct client *client, struct request *request, enum manner manner);
/* The answer that opens a CONNECT tunnel. */
void passage_greet(struct client *client);
