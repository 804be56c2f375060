/* Resolves a path as another process would: with its root, working directory and mounts. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

/*
 * Returns an O_PATH descriptor, or -1 with errno set. After ENOENT, `missing` is the absolute path
 * that does not exist, with symbolic links resolved as far as it exists. Otherwise `missing` is
 * empty.
 */
int path_walk(pid_t thread, const char *path, char missing[PATH_MAX]);
/* Reads /proc/self/fd/FD. The path is that of the mount namespace in which the file was found. */
bool path_of_descriptor(int fd, char path[PATH_MAX]);
