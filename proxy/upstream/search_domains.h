/*
 * The host's DNS search domains. c-ares would search for A and AAAA records separately, and could
 * so mix the addresses of two hosts. glibc's res_ninit() does not open its file through the broker.
 */
#pragma once

#include "base/memory.h"

/* The names to try for a name without a dot, in order. The list ends with NULL. */
const char **search_domains_expand(const char *name, struct arena *arena);
