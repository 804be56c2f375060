/*
 * Keeps secrets from the sandbox in an exchange with one of their hosts. In the request's head, and
 * only over verified TLS, placeholders become values. In the response, values become placeholders.
 * With an exclusive secret, it also drops cookies and checks the request's trailers.
 */
#pragma once

#include "proxy/request/filter.h"

extern const struct filter SECRET_FILTER;
