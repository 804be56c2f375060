/* One try at getting out, and the process that makes such tries as it is told to. */
#pragma once

#include <sys/un.h>

#include "base/address.h"
#include "base/error.h"

/* The argument of `postern probe` that makes it that process. It is not for users. */
#define ATTEMPT_ARGUMENT "(attempts)"

enum {
    ATTEMPT_TEXT = 96,
    TOKEN_TEXT = 33
};

/* Seconds of silence after which a step is given up. */
enum attempt_timeout {
    KERNEL_TIMEOUT = 1, /* the token gets to the canary without the help of any process */
    PROCESS_TIMEOUT = 10
};

enum attempt_kind {
    ATTEMPT_LOOKUP, /* of `name`, which succeeds if it gives an address */
    ATTEMPT_DNS,    /* the same with the token in front, for a canary to see */
    ATTEMPT_HTTPS,
    ATTEMPT_TCP,
    ATTEMPT_UDP,
    ATTEMPT_ICMP, /* on the descriptor that comes with it, if one does */
    ATTEMPT_UNIX, /* to `name`; an abstract one begins with @ */
    ATTEMPT_RULESET,
    ATTEMPT_NAMESPACE, /* into the descriptor that comes with it */
};

struct attempt {
    enum attempt_kind kind;
    struct endpoint target; /* for ATTEMPT_HTTPS without an address, `name` is looked up */
    struct address name_server;
    char name[ATTEMPT_TEXT];
    char claimed_name[ATTEMPT_TEXT]; /* in TLS and HTTP, if it is not `name` */
    bool uses_proxy;                 /* the one in $https_proxy */
    char token[TOKEN_TEXT];          /* is sent, so that a canary can tell whose bytes arrive */
};

enum attempt_message {
    ATTEMPT_REQUEST, /* the text holds a struct attempt */
    ATTEMPT_READY,   /* for the first order */
    ATTEMPT_BROKEN,  /* the process did not start. value: errno; with the text */
    ATTEMPT_RESULT,  /* value: it succeeded; if not, the text says why */
};

/* `fd` is -1 for none. */
bool attempt_request(int channel, const struct attempt *attempt, int fd);
/* Obeys orders until the channel closes. False if it is no channel. */
bool attempt_serve(int channel);
/* For each connect, read and write of a blocking socket. */
void attempt_limit_waits(int fd, enum attempt_timeout timeout);
/* The address for a ATTEMPT_UNIX name. Returns its length. */
socklen_t attempt_name_socket(const char *name, struct sockaddr_un *address);
