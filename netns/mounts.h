/* What a command sees of the file system: the host's, but for what this changes. */
#pragma once

#include "base/span.h"
#include "netns/shared_sockets.h"

/* Where postern's own files are, inside. It is read-only. */
#define SANDBOX_RUN_DIRECTORY "/run/postern"
/* The empty file that is mounted over each of the host's sockets. */
#define SANDBOX_SOCKET_MASK SANDBOX_RUN_DIRECTORY "/.masked-socket"

/* Paths are absolute, but for sockets that can be reached only from the working directory. */
struct mount_plan {
    struct mount_plan_file {
        const char *path; /* in SANDBOX_RUN_DIRECTORY */
        struct span content;
    } * files;
    size_t file_count;

    struct bind_over {
        const char *file;   /* one of `files` */
        const char *target; /* left alone if it does not exist */
    } * binds;
    size_t bind_count;

    struct paths sockets; /* masked */
    struct paths secrets; /* masked, and their ancestors pinned against renaming */
    struct shared_sockets shared_sockets;
    const char *runtime_directory; /* made in the fresh /run; may be NULL */
    const char *directory;         /* to work in */
};

/* Returns the file's path inside. The content is copied. */
const char *mount_plan_add_file(struct mount_plan *mounts, struct arena *arena, const char *name,
                                struct span content);
void mount_plan_bind_over(struct mount_plan *mounts, struct arena *arena, const char *file,
                          const char *target);
/* Adds to `secrets`, if there is such a file. */
void mount_plan_hide(struct mount_plan *mounts, struct arena *arena, const char *path);

/* On the host: finds the sockets and the working directory, and the other names of `secrets`. */
bool mount_plan_scan_host(struct mount_plan *mounts, const struct paths *shared_sockets,
                          struct arena *arena, struct error *error);
/*
 * In a new mount namespace, as PID 1 of a new PID namespace. `host_run` is a descriptor of /run
 * that was opened there, or -1 if no socket is shared.
 */
bool mount_plan_apply(const struct mount_plan *mounts, int host_run, struct error *error);
/* Mounts the file that `fd` is open on at `target`. False with errno set. */
bool mount_bind_fd(int fd, const char *target);
