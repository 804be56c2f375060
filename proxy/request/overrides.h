/*
 * Some servers take a request's method or path from a header field, such as X-HTTP-Method-Override
 * or X-Original-URL. The rules must allow the request under each such reading too.
 */
#pragma once

#include "proxy/request/request.h"

/* Refuses the request, as the method and path that the rules deny, if there is such a reading. */
void overrides_check(struct request *request);
