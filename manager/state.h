/* The state directory of `serve`, and the CA that is kept there. */
#pragma once

#include <limits.h>

#include "proxy/tls/authority.h"

#define STATE_FOR_ROOT "/var/lib/postern"

/* `given` may be NULL for the default. It is made if it is missing. */
bool state_find(const char *given, char directory[PATH_MAX], struct error *error);
/* Reads ca.pem and ca.key, or makes them if neither is there. NULL on an error. */
struct authority *state_authority(const char *directory, struct error *error);
