/* Works out where an HTTP request is going, and refuses it if that is not beyond doubt. */
#pragma once

#include "proxy/http/message.h"
#include "proxy/request/request.h"

/*
 * Sets the request's method and URL from a head, which may be flawed. `tunnel` is where the
 * connection was opened to, or NULL at the proxy sandbox fd. Returns false if the request has
 * failed.
 */
bool target_read(struct request *request, struct head *head, struct http_error error,
                 const struct url *tunnel);
