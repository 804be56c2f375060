/* Looks up a path as another process would: from its root and working directory, in its mounts. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

/*
 * Returns an O_PATH descriptor, or -1 with errno set. After ENOENT, `missing` is the absolute path
 * that does not exist, with the links before the first absent name resolved; otherwise it is empty.
 */
int path_walk(pid_t thread, const char *path, char missing[PATH_MAX]);
/* The absolute path that a descriptor of ours was opened by, in the mounts that it came from. */
bool path_of_descriptor(int fd, char path[PATH_MAX]);
