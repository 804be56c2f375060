/* The user that the proxy runs as when root starts postern. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

struct proxy_user {
    bool is_needed; /* postern runs as root */
    uid_t uid;
    gid_t gid;
};

/* The system user `postern`; or where there is none, an id that no user or group has. */
bool proxy_user_find(struct proxy_user *user, struct error *error);
/*
 * Takes on its ids, with no supplementary groups. Without the capabilities for that, it keeps ours
 * and warns, unless we are root only in a user namespace, and so an ordinary user of the host.
 */
void proxy_user_become(const struct proxy_user *user);
