/* postern's own responses, for a request that it refused or could not complete. */
#pragma once

#include "proxy/http/message.h"
#include "proxy/request/request.h"

/* `head` is the request's, or NULL. The response and its body live in the request's arena. */
void refusal_make(struct request *request, const struct head *head, struct head *response,
                  struct span *body);
/* The same, written as HTTP/1.1. Sets the request's `status`. */
void refusal_write(struct buffer *out, struct request *request, const struct head *head,
                   bool closes);
