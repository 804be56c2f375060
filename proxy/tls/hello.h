/* Reads a TLS ClientHello, to learn the name before deciding whether to tunnel or to inspect. */
#pragma once

#include "rules/host.h"

enum {
    HELLO_MAX_BYTES = 32 * 1024,
    HELLO_MAX_RECORDS = 2048,
    HELLO_MAX_EXTENSIONS = 64
};

enum hello_result {
    HELLO_PARTIAL,
    HELLO_COMPLETE,
    HELLO_INVALID
};

struct hello {
    struct host name; /* empty if the client gave none */
    bool has_ech;     /* it may be GREASE, which cannot be told from real ECH */
};

/* `wire` is all that the client has sent so far. */
enum hello_result hello_parse(struct span wire, struct hello *hello);
