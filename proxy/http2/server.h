/* Serves HTTP/2 to a client, inside an inspected TLS tunnel. */
#pragma once

#include "proxy/listen/client.h"

/* `tunnel` is the scheme, host and port that the connection is for. */
enum step http2_server_enter(struct client *client, const struct url *tunnel);
