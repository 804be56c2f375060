/* What postern does to messages when its policy is a squid.conf. None of it applies otherwise. */
#pragma once

#include "proxy/request.h"

/* On an accelerator port, where a request names its host only in Host: that host and its port. */
bool manners_is_accelerated(const struct request *request);
const char *manners_find_site(const struct request *request, const struct head *head,
                              struct url *url);

/* Via and X-Forwarded-For. The head's fields must live in the request's arena. */
void manners_adapt_request(struct request *request, struct head *head);
/* Dify takes a 401 or 403 that names Squid for a block. So ours do, and an origin's never. */
void manners_adapt_response(struct request *request, struct head *response);
void manners_sign_refusal(struct request *request, struct head *response);
