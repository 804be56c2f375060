/* A process's table of mounts, as /proc/PID/mountinfo has it. */
#pragma once

#include <sys/types.h>

#include "base/memory.h"

struct mount {
    uint64_t id;
    dev_t device;     /* of the superblock; on btrfs and overlayfs, stat() may give another */
    const char *root; /* the directory of its file system that is mounted */
    const char *point;
};

struct mount_table {
    struct mount *items;
    size_t count;
};

/* `process` is 0 for our own. False with errno set. */
bool mountinfo_read(pid_t process, struct arena *arena, struct mount_table *mounts);
/* The mount that the descriptor was opened through, or NULL. */
const struct mount *mountinfo_find(const struct mount_table *mounts, int fd);
/*
 * `path` lies in the mount `from`. Returns the name that the mount `to` gives to the same place in
 * the file system, or NULL if it does not show that place.
 */
const char *mountinfo_translate(const char *path, const struct mount *from, const struct mount *to,
                                struct arena *arena);

/* What follows `directory` in `path`: empty, or from a slash on. NULL if it is not within. */
const char *path_below(const char *path, const char *directory);
