/* postern's own responses, for a request that it refused or could not complete. */
#pragma once

#include "proxy/http/message.h"
#include "proxy/request.h"

/* `head` is the request's, or NULL. Sets the request's `status`. */
void refusal_write(struct buffer *out, struct request *request, const struct head *head,
                   bool closes);
