/* What postern does to messages when its policy is a squid.conf. None of it applies otherwise. */
#pragma once

#include "proxy/request/request.h"

bool squid_is_accelerated(const struct request *request);
/* On such a port, sets the host and port: with no-vhost always, or else if the target had none. */
const char *squid_find_default_site(const struct request *request, const struct head *head,
                                    struct url *url);

/* May fail the request. The head's fields must live in the request's arena. */
void squid_adapt_request(struct request *request, struct head *head);
/* Returns NULL, or why it must not be relayed. */
const char *squid_check_response(const struct request *request, const struct head *response);
/* Dify takes a 401 or 403 that names Squid for a block. So ours do, and an origin's never. */
void squid_adapt_response(struct request *request, struct head *response);
void squid_sign_refusal(struct request *request, struct head *response);
