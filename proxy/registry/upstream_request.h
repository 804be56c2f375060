/*
 * The request that postern sends to a registry, a mirror or a redirect's target. It is built from
 * nothing, and takes from the client's only what docs/packages.md lists.
 */
#pragma once

#include "proxy/registry/internal.h"

/* NULL, or why the client's request must be refused: what would be taken from it is too large. */
const char *upstream_request_check(const struct registry_handler *handler);
/* What is kept of a query: the parameters that the route names. Empty, or begins with "?". */
struct span upstream_request_query(const struct route *route, struct span query,
                                   struct arena *arena);
/* Sets the registry handler's `head`. The client's credentials go only to the origin that it asked.
 */
void upstream_request_build(struct registry_handler *handler, const struct url *url,
                            bool is_asked_origin);
