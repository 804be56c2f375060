/* A secret is a value that a sandbox may send to some hosts, but never sees. */
#pragma once

#include "rules/policy.h"

#define PLACEHOLDER_PREFIX "postern_"

enum {
    SECRET_MIN_LENGTH = 8, /* a shorter one would occur in responses by chance */
    MAX_SECRETS = 64,
    /* Further placeholders in a head are left as they are, because each could grow to 8 KiB. */
    SECRET_MAX_REPLACEMENTS = 16,
    PLACEHOLDER_TEXT = sizeof(PLACEHOLDER_PREFIX) + 32
};

/*
 * Used as the instance when none is known yet: a runtime sets a container's variables before its
 * sandbox exists. That is safe because a placeholder is not a credential. The proxy replaces it
 * only with a secret of the sender's own policy.
 */
#define PLACEHOLDER_NO_INSTANCE ""

struct secret {
    const char *name; /* of the variable that holds the placeholder */
    struct span value;
    struct host_pattern *hosts;
    size_t host_count;
    struct string_list headers; /* those in which the placeholder is replaced; empty for all */
    bool is_exclusive;          /* see rules/credentials.h */
    struct rule rule;           /* has only the secret's place in the policy, for refusals */
};

bool secret_is_for(const struct secret *secret, const struct host *host);
bool secrets_have_host(const struct policy *policy, const struct host *host);
/* The first exclusive secret that has this host, or NULL. */
const struct secret *secrets_find_exclusive(const struct policy *policy, const struct host *host);
/* Whether a secret with these `headers` is sent in a header field of this name. */
bool secret_headers_include(const struct string_list *headers, struct span name);
/*
 * The placeholder is a hash of the sandbox's random instance and the secret's name, so every
 * process computes the same one.
 */
const char *secret_placeholder(const struct secret *secret, const char *instance,
                               char text[PLACEHOLDER_TEXT]);
