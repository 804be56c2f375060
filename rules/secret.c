#include "rules/secret.h"

#include <stdio.h>

bool secret_is_for(const struct secret *secret, const struct host *host)
{
    for (size_t i = 0; i < secret->host_count; i++)
        if (host_pattern_matches(&secret->hosts[i], host->name))
            return true;
    return false;
}

bool secrets_have_host(const struct policy *policy, const struct host *host)
{
    for (size_t i = 0; i < policy->secret_count; i++)
        if (secret_is_for(&policy->secrets[i], host))
            return true;
    return false;
}

const struct secret *secrets_find_exclusive(const struct policy *policy, const struct host *host)
{
    for (size_t i = 0; i < policy->secret_count; i++)
        if (policy->secrets[i].is_exclusive && secret_is_for(&policy->secrets[i], host))
            return &policy->secrets[i];
    return NULL;
}

bool secret_headers_include(const struct string_list *headers, struct span name)
{
    return !headers->count || string_list_contains(headers, name, true);
}

const char *secret_placeholder(const struct secret *secret, const char *instance,
                               char text[PLACEHOLDER_TEXT])
{
    struct buffer both = {0};
    char digest[SHA256_TEXT];

    buffer_format(&both, "%s %s", instance, secret->name);
    sha256_text(buffer_span(&both), digest);
    buffer_free(&both);
    snprintf(text, PLACEHOLDER_TEXT, PLACEHOLDER_PREFIX "%.32s", digest);
    return text;
}
