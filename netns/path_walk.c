/*
 * Walks one component at a time. openat2() with RESOLVE_IN_ROOT is not enough: it cannot have a
 * working directory that differs from the root, and it refuses /proc/self/fd/N, which programs use
 * to reach a socket whose path is too long.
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
    MAX_SYMLINKS = 40, /* the kernel's limit */
    MAX_STATUS = 1024 * 1024,
    PROC_PATH = 64
};

struct path_walk_state {
    pid_t thread;
    int root, current;
    struct buffer path; /* the path after the symbolic links so far */
    struct span rest;   /* the part of the path that is still to be walked */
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

/* Takes ownership of `next`. Returns false if it is -1, so an open() can be passed directly. */
static bool move_to(struct path_walk_state *walk, int next)
{
    if (next < 0)
        return false;
    system_close(&walk->current);
    walk->current = next;
    return true;
}

static bool is_at_root(const struct path_walk_state *walk)
{
    struct statx root, current;

    return statx(walk->root, "", AT_EMPTY_PATH, STATX_INO | STATX_MNT_ID, &root) == 0 &&
           statx(walk->current, "", AT_EMPTY_PATH, STATX_INO | STATX_MNT_ID, &current) == 0 &&
           root.stx_ino == current.stx_ino && root.stx_mnt_id == current.stx_mnt_id;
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

/*
 * If a process is not dumpable, only the process itself can open its /proc/PID/fd. pidfd_getfd()
 * still works then.
 */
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

/*
 * /proc/self must mean the process whose path this is, not the supervisor. Other links in procfs
 * are magic links, which lead to a file and not to a path, so the kernel follows them.
 */
static bool follow_proc_link(struct path_walk_state *walk, const char *name)
{
    struct span rest = walk->rest, digits;
    uint64_t number;

    if (strcmp(name, "self") != 0 && strcmp(name, "thread-self") != 0)
        return move_to(walk, openat(walk->current, name, O_PATH | O_CLOEXEC));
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

    if (++walk->links > MAX_SYMLINKS) {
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

static bool walk_component(struct path_walk_state *walk, struct span component)
{
    char name[NAME_MAX + 2]; /* room for a name that is too long, so that the kernel refuses it */
    struct stat status;

    if (!component.length || (span_is(component, "..") && is_at_root(walk)))
        return true;
    snprintf(name, sizeof(name), "%.*s", SPAN_ARGS(component));
    int next = openat(walk->current, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (next < 0 || fstat(next, &status) != 0 || !S_ISLNK(status.st_mode))
        return move_to(walk, next);
    bool followed = follow_link(walk, next, name);
    system_close(&next);
    return followed;
}

static void format_missing_path(const struct path_walk_state *walk, struct span rest,
                                char missing[PATH_MAX])
{
    while (span_ends(rest, "/"))
        rest.length--;
    size_t length = path_of_descriptor(walk->current, missing) ? strlen(missing) : 0;
    if (length)
        snprintf(missing + length, PATH_MAX - length, "%s%.*s", length > 1 ? "/" : "",
                 SPAN_ARGS(rest));
}

int path_walk(pid_t thread, const char *path, char missing[PATH_MAX])
{
    struct path_walk_state walk = {.thread = thread,
                                   .root = open_in_proc(thread, "root"),
                                   .current = -1,
                                   .rest = span_of(path)};
    bool found =
        walk.root >= 0 && move_to(&walk, path[0] == '/' ? fcntl(walk.root, F_DUPFD_CLOEXEC, 0)
                                                        : open_in_proc(thread, "cwd"));
    struct span left = {0}, component;

    while (found && walk.rest.length) {
        left = walk.rest;
        span_cut(&walk.rest, '/', &component);
        found = walk_component(&walk, component);
    }
    int saved_errno = errno;
    missing[0] = '\0';
    if (!found && saved_errno == ENOENT)
        format_missing_path(&walk, left, missing);
    if (!found)
        system_close(&walk.current);
    system_close(&walk.root);
    buffer_free(&walk.path);
    errno = saved_errno;
    return walk.current;
}
