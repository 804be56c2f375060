/* A canary is a listener outside the fence. It reports whether an attempt's token reached it. */
#pragma once

#include <openssl/types.h>

#include "base/address.h"
#include "base/error.h"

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

/* A zeroed struct is empty and ready. */
struct canaries {
    struct canary {
        enum canary_kind kind;
        int fd;
    } items[MAX_CANARIES];
    size_t count;

    const struct canary_name *names; /* for CANARY_DNS; may be NULL; ends with a NULL name */
    SSL_CTX *tls;                    /* for CANARY_HTTPS */
};

/* Listens in the current network namespace. A port of 0 is replaced by the kernel's choice. */
bool canaries_listen(struct canaries *canaries, enum canary_kind kind, struct endpoint *endpoint,
                     struct error *error);
/* An abstract name begins with @. */
bool canaries_listen_unix(struct canaries *canaries, const char *name, struct error *error);
/* Serves all canaries until `channel` is readable. Returns whether one received the token. */
bool canaries_watch(struct canaries *canaries, const char *token, int channel);
void canaries_free(struct canaries *canaries);
