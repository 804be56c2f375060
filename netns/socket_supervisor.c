#include "netns/socket_supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/fsuid.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/system.h"
#include "netns/mountinfo.h"
#include "netns/path_walk.h"
#include "netns/socket_filter.h"
#include "netns/unix_diag.h"

/* Linux 6.6: the caller and the supervisor hand one processor to each other. */
#ifndef SECCOMP_IOCTL_NOTIF_SET_FLAGS
#define SECCOMP_IOCTL_NOTIF_SET_FLAGS SECCOMP_IOW(4, __u64)
#define SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP 1UL
#endif

/* glibc's setgroups() would change every thread. */
#ifdef SYS_setgroups32
#define SETGROUPS_CALL SYS_setgroups32
#else
#define SETGROUPS_CALL SYS_setgroups
#endif

/* Not ECONNREFUSED, on which a client takes the socket for stale and deletes it. */
enum {
    REFUSED = EACCES
};

/* One held call. */
struct path_check {
    const struct socket_supervisor_plan *plan;
    pid_t caller;
    struct arena arena;
};

static void report(const struct path_check *check, enum unix_refusal kind, const char *path)
{
    ipc_send_text(check->plan->refusals, kind, 0, path);
}

/* The C library tries these by itself, in most programs, and does without them. */
static bool is_routine(const char *path)
{
    return path_is_within(path, "/run/nscd") || path_is_within(path, "/run/systemd/userdb") ||
           path_is_within(path, "/run/systemd/journal");
}

/* The sandbox has a /run of its own, so a socket in the host's seems not to exist. */
static void report_if_in_host_run(const struct path_check *check, const char *missing)
{
    int file =
        is_routine(missing) ? -1 : shared_sockets_open_on_host(check->plan->host_run, missing);

    if (file >= 0 && !unix_socket_is_stale(file))
        report(check, UNIX_REFUSAL_OUTSIDE, missing);
    system_close(&file);
}

static bool names_file(const char *path, const struct stat *file)
{
    struct stat status;

    return stat(path, &status) == 0 && system_is_same_file(&status, file);
}

static const struct mount *find_callers_mount(struct path_check *check, int file)
{
    struct mount_table mounts = {0};

    return mountinfo_read(check->caller, &check->arena, &mounts) ? mountinfo_find(&mounts, file)
                                                                 : NULL;
}

/* By the name that --share-socket needs, which a nested mount namespace may not use. */
static int refuse(struct path_check *check, int file, const struct stat *status)
{
    char path[PATH_MAX];
    const char *name = path;
    struct mount_table ours = {0};
    const struct mount *mount = path_of_descriptor(file, path) && !names_file(path, status)
                                    ? find_callers_mount(check, file)
                                    : NULL;

    if (mount && S_ISSOCK(status->st_mode))
        mountinfo_read(0, &check->arena, &ours);
    for (size_t i = 0; name == path && i < ours.count; i++) {
        const char *other = mountinfo_translate(path, mount, &ours.items[i], &check->arena);
        if (other && names_file(other, status))
            name = other;
    }
    report(check, UNIX_REFUSAL_OUTSIDE, name);
    return REFUSED;
}

/* The tests that cost least come first. */
static int check_file(struct path_check *check, int file)
{
    const struct socket_supervisor_plan *plan = check->plan;
    struct stat status;

    if (fstat(file, &status) != 0)
        return errno;
    if (!S_ISSOCK(status.st_mode) && names_file(SANDBOX_SOCKET_MASK, &status))
        return refuse(check, file, &status);
    /* As the kernel would, which keeps the mask of a nested postern from seeming stale. */
    if (!S_ISSOCK(status.st_mode))
        return faccessat(file, "", W_OK, AT_EMPTY_PATH | AT_EACCESS) == 0 ? ECONNREFUSED : errno;

    struct socket_file identity = {.device = status.st_dev, .inode = status.st_ino};
    if (shared_sockets_contain(&plan->mounts->shared_sockets, &status) ||
        unix_diag_find(plan->diag, identity) == UNIX_SERVING)
        return 0;
    if (unix_socket_is_stale(file))
        return ECONNREFUSED;
    const struct mount *mount = find_callers_mount(check, file);
    if (mount)
        identity.device = mount->device;
    /* We ask again even with the same device, since bind() makes the file before it is listed. */
    enum unix_binding binding = unix_diag_find(plan->diag, identity);
    if (binding == UNIX_NOT_BOUND)
        binding = unix_diag_find_nested(identity);
    if (binding != UNIX_NOT_BOUND)
        return binding == UNIX_SERVING ? 0 : ECONNREFUSED;
    /* It may have been the sandbox's, and have closed while we looked. */
    return unix_socket_is_stale(file) ? ECONNREFUSED : refuse(check, file, &status);
}

/*
 * A look-up that fails is not left to the kernel to repeat, or a client that waits for a socket to
 * appear would now and then get through.
 */
static int check_path(void *context, const char *path)
{
    struct path_check *check = context;
    char missing[PATH_MAX];

    shared_sockets_remount(&check->plan->mounts->shared_sockets, check->plan->host_run);
    int file = path_walk(check->caller, path, missing);
    int problem = file < 0 ? errno : check_file(check, file);
    if (missing[0] && !paths_contain(&check->plan->mounts->shared_sockets.paths, missing))
        report_if_in_host_run(check, missing);
    system_close(&file);
    return problem;
}

static void answer(const struct socket_supervisor_plan *plan, const struct seccomp_notif *call)
{
    struct path_check check = {.plan = plan, .caller = (pid_t)call->pid};
    int problem = socket_filter_check_paths(call, check_path, &check);
    struct seccomp_notif_resp response = {
        .id = call->id, .error = -problem, .flags = problem ? 0 : SECCOMP_USER_NOTIF_FLAG_CONTINUE};

    if (problem == EPERM && ioctl(plan->listener, SECCOMP_IOCTL_NOTIF_ID_VALID, &call->id) == 0)
        report(&check, UNIX_REFUSAL_UNREADABLE, "");
    /* This fails if the caller has died, or was interrupted and will call again. */
    ioctl(plan->listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
    arena_free(&check.arena);
}

/* Returns once no process has the filter. */
static void serve(const struct socket_supervisor_plan *plan)
{
    ioctl(plan->listener, SECCOMP_IOCTL_NOTIF_SET_FLAGS, SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP);
    for (;;) {
        struct seccomp_notif call = {0};
        struct pollfd wait = {.fd = plan->listener};

        if (ioctl(plan->listener, SECCOMP_IOCTL_NOTIF_RECV, &call) == 0) {
            answer(plan, &call);
        } else if (errno != EINTR && errno != ENOENT) {
            log_stderr("cannot receive the command's socket calls: %s", strerror(errno));
            _exit(EXIT_POSTERN_FAILED);
        } else if (poll(&wait, 1, 0) > 0 && (wait.revents & POLLHUP)) {
            return;
        }
    }
}

/*
 * The thread gets the command's access to files. Without an account, that includes overriding the
 * modes of the files whose owner is mapped, as the command can in a user namespace. Reading the
 * command's memory needs no capability, since we own its user namespace.
 */
static bool limit_thread(const struct socket_supervisor_plan *plan, struct error *error)
{
    const struct account *account = plan->account;
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct kept[_LINUX_CAPABILITY_U32S_3] = {0};

    if (account) {
        if (syscall(SETGROUPS_CALL, account->group_count, account->groups) != 0)
            return error_system(error, "take the command's groups");
        setfsgid(account->gid);
        setfsuid(account->uid);
    }
    if (!account || account->uid == 0)
        kept[0].permitted |= CAP_TO_MASK(CAP_DAC_OVERRIDE);
    if (shared_sockets_need_mounts(&plan->mounts->shared_sockets))
        kept[0].permitted |= CAP_TO_MASK(CAP_SYS_ADMIN);
    kept[0].effective = kept[0].permitted;
    return (syscall(SYS_capset, &header, kept) == 0 &&
            prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0) ||
           error_system(error, "drop the socket supervisor's capabilities");
}

/* It lives until `is_done` is posted. */
struct start {
    const struct socket_supervisor_plan *plan;
    struct error *error;
    bool succeeded;
    sem_t is_done;
};

static void *thread_main(void *context)
{
    struct start *start = context;
    struct socket_supervisor_plan plan = *start->plan;
    bool succeeded = start->succeeded = limit_thread(&plan, start->error);

    sem_post(&start->is_done);
    if (succeeded)
        serve(&plan);
    return NULL;
}

bool socket_supervisor_start(const struct socket_supervisor_plan *plan, struct error *error)
{
    struct start start = {.plan = plan, .error = error};
    pthread_t thread;

    sem_init(&start.is_done, 0, 0);
    errno = pthread_create(&thread, NULL, thread_main, &start);
    if (errno)
        return error_system(error, "start the socket supervisor");
    pthread_detach(thread);
    TEMP_FAILURE_RETRY(sem_wait(&start.is_done));
    return start.succeeded;
}
