/*
 * The seccomp filter that holds each system call that can name a Unix socket, until a supervisor
 * has answered. A filter sees neither memory nor a socket's family, so it holds every connect(),
 * sendmsg() and sendmmsg(), and each sendto() that has an address.
 */
#pragma once

#include <linux/seccomp.h>
#include <sys/types.h>

#include "base/error.h"

/* For the calling thread and what it starts. Returns the listener, or -1 with errno set. */
int socket_filter_install(void);

/* Returns 0 to let the call go on, or the errno that it fails with. */
typedef int socket_path_check(void *context, const char *path);

/*
 * Checks each path that a held call names, up to the first that fails. Returns 0, that errno,
 * EFAULT for a bad pointer, or EPERM if the caller's memory is closed to us.
 */
int socket_filter_check_paths(const struct seccomp_notif *call, socket_path_check *check,
                              void *context);
bool socket_filter_can_read(pid_t process, struct error *error);
