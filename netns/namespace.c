#include "netns/namespace.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/system.h"
#include "netns/messages.h"

int namespace_open(const char *path, struct error *error)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    struct statfs system;

    if (fd < 0) {
        error_system(error, "open the network namespace %s", path);
    } else if (fstatfs(fd, &system) != 0 || system.f_type != NSFS_MAGIC ||
               ioctl(fd, NS_GET_NSTYPE) != CLONE_NEWNET) {
        error_set(error, "%s is not a network namespace", path);
        system_close(&fd);
    }
    return fd;
}

uint64_t namespace_number(int fd)
{
    struct stat status;

    return fstat(fd, &status) == 0 ? status.st_ino : 0;
}

uint64_t namespace_number_at(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 ? status.st_ino : 0;
}

bool namespace_is_host(uint64_t number)
{
    return number == namespace_number_at(NAMESPACE_OWN) ||
           number == namespace_number_at("/proc/1/ns/net");
}

uint64_t namespace_cookie(int socket)
{
    uint64_t cookie = 0;

    getsockopt(socket, SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &(socklen_t){sizeof(cookie)});
    return cookie;
}

uint64_t namespace_own_cookie(void)
{
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    uint64_t cookie = namespace_cookie(fd);

    system_close(&fd);
    return cookie;
}

static bool enter_as_owner(int fd, struct error *error)
{
    int owner = ioctl(fd, NS_GET_USERNS);

    if (owner >= 0 && setns(owner, CLONE_NEWUSER) == 0 && setns(fd, CLONE_NEWNET) == 0)
        return true;
    errno = errno == EINVAL ? EPERM : errno; /* the owner is our own user namespace */
    error_system(error, "enter the network namespace");
    return error->code == EPERM && error_append(error, "; postern serve must be root, or own it");
}

static _Noreturn void visitor_main(int fd, struct namespace_work visit, int channel)
{
    struct arena arena = {0};
    struct sandbox_fds sandbox_fds = {0};
    struct error error;

    if (!enter_as_owner(fd, &error) || !visit.work(visit.job, &arena, &sandbox_fds, &error) ||
        !sandbox_fds_send(&sandbox_fds, channel, LAUNCH_SANDBOX_FD, &error))
        launch_fail(channel, &error);
    ipc_send_value(channel, LAUNCH_READY, 0);
    _exit(0);
}

static bool run_in_child(int fd, struct namespace_work visit, struct arena *arena,
                         struct sandbox_fds *sandbox_fds, struct error *error)
{
    int ends[2];

    if (!ipc_open(ends, error))
        return false;
    pid_t child = fork();
    if (child == 0)
        visitor_main(fd, visit, ends[1]);
    system_close(&ends[1]);
    bool done = child < 0 ? error_system(error, "start a process")
                          : launch_collect_fds(ends[0], arena, sandbox_fds, error);
    system_close(&ends[0]);
    if (child > 0)
        waitpid(child, NULL, 0);
    return done;
}

/* Our own namespace, if we have the right to come back to it; or -1. */
static int open_home(void)
{
    int home = open(NAMESPACE_OWN, O_RDONLY | O_CLOEXEC);

    if (home >= 0 && setns(home, CLONE_NEWNET) != 0)
        system_close(&home);
    return home;
}

bool namespace_can_enter(void)
{
    int home = open_home();
    bool can = home >= 0;

    system_close(&home);
    return can;
}

/* To go on in a sandbox's namespace would be worse than to stop. */
static void go_home(int home)
{
    if (setns(home, CLONE_NEWNET) != 0)
        abort();
    system_close(&home);
}

/* Root needs no child, whose cost would grow with the descriptors of every other sandbox. */
bool namespace_run_in(int fd, struct namespace_work visit, struct arena *arena,
                      struct sandbox_fds *sandbox_fds, struct error *error)
{
    int home = open_home();

    if (home < 0)
        return run_in_child(fd, visit, arena, sandbox_fds, error);
    bool done = setns(fd, CLONE_NEWNET) == 0 ? visit.work(visit.job, arena, sandbox_fds, error)
                                             : error_system(error, "enter the network namespace");
    go_home(home);
    return done;
}

static bool make_and_mount(const char *path)
{
    int home = open_home();

    if (home < 0)
        return false;
    bool made = unshare(CLONE_NEWNET) == 0 && mount(NAMESPACE_OWN, path, NULL, MS_BIND, NULL) == 0;
    go_home(home);
    return made;
}

/* As a shared mount, it passes later mounts and unmounts on to the copies in other namespaces. */
static bool share_directory(const char *directory)
{
    return system_make_directories(directory, 0755) &&
           (mount("", directory, NULL, MS_SHARED, NULL) == 0 ||
            (errno == EINVAL && mount(directory, directory, NULL, MS_BIND | MS_REC, NULL) == 0 &&
             mount("", directory, NULL, MS_SHARED | MS_REC, NULL) == 0));
}

bool namespace_make(const char *directory, const char *name, struct error *error)
{
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s/%s", directory, name);
    bool has_place = share_directory(directory) && mknod(path, S_IFREG, 0) == 0;
    if (has_place && make_and_mount(path))
        return true;
    error_system(error, "make the network namespace %s", path);
    if (has_place)
        unlink(path);
    if (error->code == EEXIST)
        return error_append(error, "; choose another name, or attach to that one");
    return (error->code == EPERM || error->code == EACCES) &&
           error_append(error,
                        "; postern serve must be root for this, while postern run need not be");
}

void namespace_unmount(const char *path)
{
    umount2(path, MNT_DETACH | UMOUNT_NOFOLLOW);
    unlink(path);
}
