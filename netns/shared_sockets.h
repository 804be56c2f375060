/*
 * The Unix sockets of --share-socket. Each is known by its path, so it may be made, or made anew,
 * while the command runs. One in the host's /run is mounted into the sandbox's.
 */
#pragma once

#include <sys/stat.h>

#include "netns/find_sockets.h"

struct shared_sockets {
    struct paths paths; /* absolute, and without links */
    struct paths names; /* for each, the name that it was given by, which may be a link to it */
};

/* On the host. */
bool shared_sockets_add(struct shared_sockets *sockets, const char *path, struct arena *arena,
                        struct error *error);
bool shared_sockets_contain(const struct shared_sockets *sockets, const struct stat *file);

/* In the rest, `host_run` is a descriptor of the host's /run. */

bool shared_sockets_need_mounts(const struct shared_sockets *sockets);
/* Once the fresh /run is there, and before the command's mount namespace is copied from ours. */
bool shared_sockets_mount(const struct shared_sockets *sockets, int host_run,
                          const char *working_directory, struct error *error);
/* Mounts those that the host has made since. That takes CAP_SYS_ADMIN. */
void shared_sockets_remount(const struct shared_sockets *sockets, int host_run);
/* An O_PATH descriptor, if the path is in /run and the host has a socket there; or -1. */
int shared_sockets_open_on_host(int host_run, const char *path);
