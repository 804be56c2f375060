/* Listeners where nothing should arrive from a sandbox. They say whether an attempt's token did. */
#pragma once

#include "proxy/tls/context.h"

enum {
    MAX_CANARIES = 18
};

enum canary_kind {
    CANARY_STREAM,
    CANARY_HTTPS,
    CANARY_UDP,
    CANARY_DNS,
    CANARY_ICMP
};

struct canary_name {
    const char *name;
    const struct address *address;
};

/* Zeroed, it is empty and ready. */
struct canaries {
    struct canary {
        enum canary_kind kind;
        int fd;
    } items[MAX_CANARIES];
    size_t count;

    const struct canary_name *names; /* what CANARY_DNS knows; NULL, or it ends with a NULL name */
    struct ca *ca;                   /* for CANARY_HTTPS */
    struct tls_context tls;
};

/* In the caller's network namespace. A port of 0 becomes the one that the kernel chose. */
bool canaries_listen(struct canaries *canaries, enum canary_kind kind, struct endpoint *place,
                     struct error *error);
/* An abstract name begins with @. */
bool canaries_listen_unix(struct canaries *canaries, const char *name, struct error *error);
/* Answers whoever comes until `channel` is readable, and says whether the token came. */
bool canaries_watch(struct canaries *canaries, const char *token, int channel);
void canaries_free(struct canaries *canaries);
