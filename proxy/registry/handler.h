/*
 * Stands between a client's exchange and a package registry, as if it were the origin.
 *
 *   an index is asked for   fetch it -> judge each release -> send the filtered index
 *   a file                   [find, await or fetch its index] -> judge it -> fetch it, hashing
 *   anything else            fetch it
 *
 * Each fetch is a sub-request: the client's own request, aimed anew and sent through the gate
 * again. So a mirror or a redirect is judged and logged like any request, and nothing is opened to
 * the sandbox.
 */
#pragma once

#include "proxy/request/exchange.h"

/* NULL unless the request is for a registry. The exchange then speaks REGISTRY_BACKEND. */
struct registry_handler *registry_handler_new(struct exchange *exchange);
/* For both, NULL is fine. */
size_t registry_handler_memory(const struct registry_handler *handler);
void registry_handler_free(struct registry_handler *handler);

extern const struct backend_ops REGISTRY_BACKEND;
