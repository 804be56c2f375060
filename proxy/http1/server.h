/* The phase that serves HTTP/1 to a client. */
#pragma once

#include "proxy/listen/client.h"

/* `tunnel` has the scheme, host and port of the enclosing tunnel, or is NULL if there is none. */
enum step http1_server_enter(struct client *client, const struct url *tunnel);
