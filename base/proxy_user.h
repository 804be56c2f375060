/* The user that the proxy and the signer run as when root starts postern. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

struct proxy_user {
    bool is_needed; /* postern runs as root */
    uid_t uid;
    gid_t gid;
};

/* Finds the system user `postern`, or else an id that no user or group has. */
bool proxy_user_find(struct proxy_user *user, struct error *error);
/*
 * Switches to the user's ids, with no supplementary groups. A process that lacks the capabilities
 * for that keeps its ids. It then returns false, unless it is root only in a user namespace.
 */
bool proxy_user_become(const struct proxy_user *user, struct error *warning);
