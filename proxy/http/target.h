/* Determines the URL of an HTTP request, and refuses the request if that is ambiguous. */
#pragma once

#include "proxy/http/message.h"
#include "proxy/request/request.h"

#define TARGET_NO_CONNECT "CONNECT is not accepted here"

/*
 * Sets the request's method and URL from a head. `error` is what the parser found wrong, if
 * anything. `tunnel` is where the connection was opened to, or NULL if the client talks to the
 * proxy itself. Returns false if the request has failed.
 */
bool target_read(struct request *request, struct head *head, struct http_error error,
                 const struct url *tunnel);
/* Whether the target is in origin form or asterisk form, and so names no host. */
bool target_is_path(const struct head *head);
/* Parses a target in absolute form. Returns NULL, or what is wrong. */
const char *target_read_absolute(const struct head *head, struct url *url);
