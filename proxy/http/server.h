/* The phase in which a client speaks HTTP/1 to us. */
#pragma once

#include "proxy/client.h"

/* `tunnel` is the scheme, host and port that the connection is for, or NULL at the proxy door. */
enum step http_server_enter(struct client *client, const struct url *tunnel);
