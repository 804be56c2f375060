/*
 * Inside the proxy's process: takes named sandboxes from the manager, and gives each to a worker.
 */
#pragma once

#include "manager/service.h"
#include "proxy/crew.h"

/* Both are borrowed. */
struct lodging *lodging_new(struct service *service, struct crew *crew);
/* The server's policy, under which later messages are compiled. */
void lodging_set_policy(struct lodging *lodging, struct policy *policy);
/* For PROXY_LEDGER, PROXY_DOOR, PROXY_SANDBOX and PROXY_DISMISS. Takes over `fd`. */
bool lodging_obey(struct lodging *lodging, const struct message *message, int fd,
                  struct error *error);
/* Drops the ledger and the doors of a sandbox whose description has yet to come. */
void lodging_abandon_arrival(struct lodging *lodging);
void lodging_drain(struct lodging *lodging);
void lodging_free(struct lodging *lodging);
