/*
 * A worker's side of the shared listeners. It finds out who each client is, and keeps a sandbox for
 * each identity: one of the policy's `clients`, or else the source address.
 */
#pragma once

#include "proxy/http/message.h"
#include "proxy/listen/client.h"
#include "proxy/request/request.h"

struct gateway *gateway_new(struct worker *worker, struct policy *policy);
/* Closes all its connections. */
void gateway_free(struct gateway *gateway);

/* Takes over `fd`. Returns the client, or NULL if its source holds more than its share. */
struct client *gateway_admit(struct gateway *gateway, int fd, const struct address *source);
/*
 * Moves the client and its request to the sandbox that the source and the head's credentials
 * choose. Returns REASON_NONE, or why none does.
 */
enum reason gateway_identify(struct gateway *gateway, struct client *client,
                             struct request *request, const struct head *head);

/* Changes the policy, and ends the requests that the new one does not allow. */
void gateway_reload(struct gateway *gateway, struct policy *policy);
/* From now on, each connection closes as soon as it has no request in progress. */
void gateway_drain(struct gateway *gateway);
