/* Sockets for c-ares that are non-blocking from the start, since the proxy may not use F_SETFL. */
#pragma once

#include <sys/select.h>

#include <ares.h>

/* For ares_set_socket_functions(). */
extern const struct ares_socket_functions RESOLVER_SOCKETS;
