/* Network namespaces that outlive us: making them, telling them apart, and working inside them. */
#pragma once

#include "base/sandbox_fd.h"

#define NAMESPACE_DIRECTORY "/run/netns"
#define NAMESPACE_OWN "/proc/self/ns/net"

/* Returns a descriptor; or -1 if the path is not a network namespace's. */
int namespace_open(const char *path, struct error *error);
/* Its inode's number, which the kernel gives to another once it is gone; or 0. */
uint64_t namespace_number(int fd);
uint64_t namespace_number_at(const char *path);
/* Whether it is the one that we, or the first process, live in. */
bool namespace_is_host(uint64_t number);
/*
 * Of the namespace that a socket was made in; never repeated until a reboot. 0 before Linux 5.14.
 */
uint64_t namespace_cookie(int socket);
uint64_t namespace_own_cookie(void);

/* Makes one, and mounts it on DIRECTORY/NAME as `ip netns add` does. */
bool namespace_make(const char *directory, const char *name, struct error *error);
/* It lives on while a process or a socket is in it. */
void namespace_unmount(const char *path);

struct namespace_work {
    bool (*work)(const void *job, struct arena *arena, struct sandbox_fds *sandbox_fds,
                 struct error *error);
    const void *job;
};

/*
 * Does the work inside the namespace: if we are not root, in a child that has also entered the user
 * namespace that owns it. The caller, who has one thread, owns the sandbox fds added, even on an
 * error.
 */
bool namespace_run_in(int fd, struct namespace_work visit, struct arena *arena,
                      struct sandbox_fds *sandbox_fds, struct error *error);
/* Whether a visit needs no child, so that the work can change our memory. */
bool namespace_can_enter(void);
