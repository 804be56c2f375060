/*
 * openat2() with RESOLVE_IN_ROOT cannot do this: it has no working directory apart from the root,
 * and it refuses /proc/self/fd/N, by which programs reach a socket whose path is too long.
 */
#include "netns/path_walk.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/system.h"

enum {
    MAX_LINKS = 40, /* the kernel's limit */
    MAX_STATUS = 1024 * 1024,
    PROC_PATH = 64
};

struct path_walk_state {
    pid_t thread;
    int root, place;
    struct buffer path; /* as links have rewritten it */
    struct span rest;   /* of `path` */
    int links;
};

bool path_of_descriptor(int fd, char path[PATH_MAX])
{
    char link[PROC_PATH];

    snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, path, PATH_MAX - 1);
    path[length > 0 ? length : 0] = '\0';
    return path[0] == '/';
}

static int open_in_proc(pid_t thread, const char *name)
{
    char path[PROC_PATH];

    snprintf(path, sizeof(path), "/proc/%d/%s", thread, name);
    return open(path, O_PATH | O_CLOEXEC);
}

/* Takes over `next`, which may be a failed call's -1. */
static bool move_to(struct path_walk_state *walk, int next)
{
    if (next < 0)
        return false;
    system_close(&walk->place);
    walk->place = next;
    return true;
}

static bool is_at_root(const struct path_walk_state *walk)
{
    struct statx root, place;

    return statx(walk->root, "", AT_EMPTY_PATH, STATX_INO | STATX_MNT_ID, &root) == 0 &&
           statx(walk->place, "", AT_EMPTY_PATH, STATX_INO | STATX_MNT_ID, &place) == 0 &&
           root.stx_ino == place.stx_ino && root.stx_mnt_id == place.stx_mnt_id;
}

static pid_t process_of(pid_t thread)
{
    static const char key[] = "\nTgid:";
    char path[PROC_PATH];
    struct buffer status = {0};

    snprintf(path, sizeof(path), "/proc/%d/status", thread);
    const char *line =
        system_read_file(path, MAX_STATUS, &status) ? strstr(buffer_text(&status), key) : NULL;
    pid_t process = line ? (pid_t)strtol(line + strlen(key), NULL, 10) : thread;
    buffer_free(&status);
    return process;
}

/* /proc/PID/fd is closed to us if the process is not dumpable, though it is open to the process. */
static int open_descriptor(pid_t thread, int number)
{
    char name[PROC_PATH / 2];

    snprintf(name, sizeof(name), "fd/%d", number);
    int fd = open_in_proc(thread, name);
    if (fd >= 0 || errno != EACCES)
        return fd;
    int process = (int)syscall(SYS_pidfd_open, process_of(thread), 0);
    fd = process < 0 ? -1 : (int)syscall(SYS_pidfd_getfd, process, number, 0);
    system_close(&process);
    return fd;
}

/* /proc/self means the caller, and the other links of procfs lead to a file and not to a path. */
static bool follow_proc_link(struct path_walk_state *walk, const char *name)
{
    struct span rest = walk->rest, digits;
    uint64_t number;

    if (strcmp(name, "self") != 0 && strcmp(name, "thread-self") != 0)
        return move_to(walk, openat(walk->place, name, O_PATH | O_CLOEXEC));
    if (span_take(&rest, "fd/")) {
        span_cut(&rest, '/', &digits);
        if (span_to_number(digits, INT_MAX, &number)) {
            walk->rest = rest;
            return move_to(walk, open_descriptor(walk->thread, (int)number));
        }
    }
    return move_to(walk, open_in_proc(walk->thread, ""));
}

static bool follow_link(struct path_walk_state *walk, int link, const char *name)
{
    char target[PATH_MAX];
    struct buffer path = {0};
    struct statfs file_system;

    if (++walk->links > MAX_LINKS) {
        errno = ELOOP;
        return false;
    }
    if (fstatfs(link, &file_system) == 0 && file_system.f_type == PROC_SUPER_MAGIC)
        return follow_proc_link(walk, name);
    ssize_t length = readlinkat(link, "", target, sizeof(target));
    if (length <= 0)
        return false;
    buffer_format(&path, "%.*s/%.*s", (int)length, target, SPAN_ARGS(walk->rest));
    buffer_free(&walk->path);
    walk->path = path;
    walk->rest = buffer_span(&walk->path);
    return target[0] != '/' || move_to(walk, fcntl(walk->root, F_DUPFD_CLOEXEC, 0));
}

static bool take_step(struct path_walk_state *walk, struct span component)
{
    char name[NAME_MAX + 2]; /* one too many, for the kernel to refuse */
    struct stat status;

    if (!component.length || (span_is(component, "..") && is_at_root(walk)))
        return true;
    snprintf(name, sizeof(name), "%.*s", SPAN_ARGS(component));
    int next = openat(walk->place, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (next < 0 || fstat(next, &status) != 0 || !S_ISLNK(status.st_mode))
        return move_to(walk, next);
    bool followed = follow_link(walk, next, name);
    system_close(&next);
    return followed;
}

static void name_missing(const struct path_walk_state *walk, struct span rest,
                         char missing[PATH_MAX])
{
    while (span_ends(rest, "/"))
        rest.length--;
    size_t length = path_of_descriptor(walk->place, missing) ? strlen(missing) : 0;
    if (length)
        snprintf(missing + length, PATH_MAX - length, "%s%.*s", length > 1 ? "/" : "",
                 SPAN_ARGS(rest));
}

int path_walk(pid_t thread, const char *path, char missing[PATH_MAX])
{
    struct path_walk_state walk = {
        .thread = thread, .root = open_in_proc(thread, "root"), .place = -1, .rest = span_of(path)};
    bool found =
        walk.root >= 0 && move_to(&walk, path[0] == '/' ? fcntl(walk.root, F_DUPFD_CLOEXEC, 0)
                                                        : open_in_proc(thread, "cwd"));
    struct span left = {0}, component;

    while (found && walk.rest.length) {
        left = walk.rest;
        span_cut(&walk.rest, '/', &component);
        found = take_step(&walk, component);
    }
    int problem = errno;
    missing[0] = '\0';
    if (!found && problem == ENOENT)
        name_missing(&walk, left, missing);
    if (!found)
        system_close(&walk.place);
    system_close(&walk.root);
    buffer_free(&walk.path);
    errno = problem;
    return walk.place;
}
