/*
 * Stands between a client's exchange and a package registry, as if it were the origin.
 *
 *   a catalog is asked for   fetch it -> judge each release -> send the edition
 *   a file                   [find, await or fetch its catalog] -> judge it -> fetch it, hashing
 *   anything else            fetch it
 *
 * Each fetch is a leg: the client's own request, aimed anew and sent through the gate again. So a
 * mirror or a redirect is judged and logged like any request, and nothing is opened to the sandbox.
 */
#pragma once

#include "proxy/exchange.h"

/* NULL unless the request is for a registry. The exchange then speaks CLERK_DIALECT. */
struct clerk *clerk_new(struct exchange *exchange);
/* For both, NULL is fine. */
size_t clerk_memory(const struct clerk *clerk);
void clerk_free(struct clerk *clerk);

extern const struct dialect CLERK_DIALECT;
