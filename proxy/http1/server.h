/* The phase in which a client speaks HTTP/1 to us. */
#pragma once

#include "proxy/listen/client.h"

/* `tunnel` is the scheme, host and port that the connection is for, or NULL at the proxy sandbox
 * fd. */
enum step http1_server_enter(struct client *client, const struct url *tunnel);
