/* A value that a sandbox may use on some hosts, and never sees. */
#pragma once

#include "rules/policy.h"

enum {
    SECRET_MIN_LENGTH = 8, /* a shorter one would be found in responses that never echoed it */
    MAX_SECRETS = 64,
    PLACEHOLDER_TEXT = sizeof("postern_") + 32
};

/*
 * Stands for the instance where none is known: a runtime sets a container's variables before its
 * sandbox exists. A placeholder is no credential, since it is replaced only by the secret of the
 * sender's own policy.
 */
#define PLACEHOLDER_NO_INSTANCE ""

struct secret {
    const char *name; /* of the variable that holds the placeholder */
    struct span value;
    struct host_pattern *hosts;
    size_t host_count;
};

bool secret_is_for(const struct secret *secret, const struct host *host);
bool secrets_have_host(const struct policy *policy, const struct host *host);
/* It follows from the sandbox's random instance, so that every process finds the same one. */
const char *secret_placeholder(const struct secret *secret, const char *instance,
                               char text[PLACEHOLDER_TEXT]);
