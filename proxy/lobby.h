/*
 * A worker's side of the shared listeners. It finds out who each client is, and keeps a sandbox for
 * each identity: one of the policy's `clients`, or else the source address.
 */
#pragma once

#include "proxy/client.h"
#include "proxy/http/message.h"
#include "proxy/request.h"

struct lobby *lobby_new(struct worker *worker, struct policy *policy);
/* Ends its connections. */
void lobby_free(struct lobby *lobby);

/* Takes over `fd`. Returns the client, or NULL if its source holds more than its share. */
struct client *lobby_admit(struct lobby *lobby, int fd, const struct address *source);
/*
 * Moves the client and its request to the sandbox that the source and the head's credentials
 * choose. Returns REASON_NONE, or why none does.
 */
enum reason lobby_identify(struct lobby *lobby, struct client *client, struct request *request,
                           const struct head *head);

/* Changes the policy, and ends what the new one would not let through. */
void lobby_reload(struct lobby *lobby, struct policy *policy);
/* From now on, each connection closes once it has nothing under way. */
void lobby_drain(struct lobby *lobby);
