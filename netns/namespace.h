/* Creates, identifies and enters network namespaces that can outlive postern. */
#pragma once

#include "base/sandbox_fd.h"

#define NAMESPACE_DIRECTORY "/run/netns"
#define NAMESPACE_OWN "/proc/self/ns/net"

/* Returns a descriptor, or -1 if the path cannot be opened or is not a network namespace. */
int namespace_open(const char *path, struct error *error);
/* These two return a namespace's inode number, or 0. The kernel reuses the numbers of dead ones. */
uint64_t namespace_number(int fd);
uint64_t namespace_number_at(const char *path);
/* Whether this is the network namespace of the current process, or of PID 1. */
bool namespace_is_host(uint64_t number);
/*
 * Returns the SO_NETNS_COOKIE of the socket's namespace, which is unique until the next boot.
 * Returns 0 before Linux 5.14.
 */
uint64_t namespace_cookie(int socket);
uint64_t namespace_own_cookie(void);

/* Creates a network namespace, and bind-mounts it on DIRECTORY/NAME as `ip netns add` does. */
bool namespace_make(const char *directory, const char *name, struct error *error);
/* The namespace itself lasts as long as a process or a socket is in it. */
void namespace_unmount(const char *path);

struct namespace_work {
    bool (*work)(const void *job, struct arena *arena, struct sandbox_fds *sandbox_fds,
                 struct error *error);
    const void *job;
};

/*
 * Calls `work.work` inside the network namespace `fd`. Without root, this happens in a child that
 * first enters the user namespace that owns it. The caller must have only one thread, and owns what
 * is added to `sandbox_fds`, even after an error.
 */
bool namespace_run_in(int fd, struct namespace_work work, struct arena *arena,
                      struct sandbox_fds *sandbox_fds, struct error *error);
/*
 * Whether namespace_run_in() needs no child, so that the function can change the caller's memory.
 */
bool namespace_can_enter(void);
