/*
 * The request that postern sends to a registry, a mirror or a redirect's target. It is built from
 * nothing, and takes from the client's request only what docs/packages.md lists.
 */
#pragma once

#include "proxy/registry/handler.h"

/* Returns NULL, or why the client's request is refused: the parts to forward are too large. */
const char *upstream_request_check(const struct registry_handler *handler);
/*
 * Fills in `head`. `accept` is as for fetch_begin(), and `login` is the mirror's Authorization or
 * NULL. The client's credentials go only to the origin that the client asked for.
 */
void upstream_request_build(const struct registry_handler *handler, const struct url *url,
                            const char *accept, const char *login, bool is_asked_origin,
                            struct head *head);
