#include "netns/unix_diag.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/nsfs.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <sched.h>
#include <stdalign.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>
#include <sys/un.h>
#include <unistd.h>

#include <libmnl/libmnl.h>

#include "base/system.h"
#include "base/table.h"

enum {
    MAX_ANSWER = 32 * 1024, /* the most that the kernel puts in one datagram of a dump */
    KERNEL_MINOR_BITS = 20
};

struct diag_search {
    struct unix_diag_vfs wanted;
    bool is_found;
};

static int on_attribute(const struct nlattr *attribute, void *context)
{
    struct diag_search *search = context;

    search->is_found |=
        mnl_attr_get_type(attribute) == UNIX_DIAG_VFS &&
        mnl_attr_get_payload_len(attribute) >= sizeof(search->wanted) &&
        memcmp(mnl_attr_get_payload(attribute), &search->wanted, sizeof(search->wanted)) == 0;
    return MNL_CB_OK;
}

static int on_socket(const struct nlmsghdr *message, void *search)
{
    return mnl_attr_parse(message, sizeof(struct unix_diag_msg), on_attribute, search);
}

/* The answer is read to its end, so that the socket can be used again. */
static bool list_sockets(int diag, struct diag_search *search)
{
    alignas(struct nlmsghdr) char answer[MAX_ANSWER];
    struct {
        struct nlmsghdr header;
        struct unix_diag_req body;
    } request = {.header = {.nlmsg_len = sizeof(request),
                            .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                            .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP},
                 .body = {.sdiag_family = AF_UNIX,
                          .udiag_states = UINT32_MAX,
                          .udiag_show = UDIAG_SHOW_VFS}};
    int result = send(diag, &request, sizeof(request), 0) < 0 ? MNL_CB_ERROR : MNL_CB_OK;

    while (result == MNL_CB_OK) {
        ssize_t length = recv(diag, answer, sizeof(answer), MSG_DONTWAIT);
        result = length <= 0 ? MNL_CB_ERROR
                             : mnl_cb_run(answer, (size_t)length, 0, 0, on_socket, search);
    }
    return result == MNL_CB_STOP;
}

int unix_diag_open(struct error *error)
{
    int diag = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);

    if (diag < 0 || !list_sockets(diag, &(struct diag_search){0})) {
        error_system(error, "list sockets with the kernel's module unix_diag");
        system_close(&diag);
    }
    return diag;
}

bool unix_diag_has(int diag, struct socket_file file)
{
    struct diag_search search = {
        .wanted = {.udiag_vfs_ino = (uint32_t)file.inode,
                   .udiag_vfs_dev = major(file.device) << KERNEL_MINOR_BITS | minor(file.device)}};

    return list_sockets(diag, &search) && search.is_found;
}

/*
 * We have every capability in the user namespaces below ours, but only a process with one thread
 * can enter them. The child answers by a pipe, since it is init that reaps it.
 */
static bool namespace_has(int netns, struct socket_file file)
{
    int ends[2];
    bool has = false;

    if (pipe2(ends, O_CLOEXEC) != 0)
        return false;
    if (fork() == 0) {
        has = setns(ioctl(netns, NS_GET_USERNS), CLONE_NEWUSER) == 0 &&
              setns(netns, CLONE_NEWNET) == 0 &&
              unix_diag_has(socket(AF_NETLINK, SOCK_RAW, NETLINK_SOCK_DIAG), file);
        _exit(write(ends[1], &has, sizeof(has)) < 0);
    }
    system_close(&ends[1]);
    bool answered = read(ends[0], &has, sizeof(has)) == sizeof(has);
    system_close(&ends[0]);
    return answered && has;
}

/* Opens the process's network namespace, unless that has been seen. */
static int open_new_namespace(const char *process, struct table *seen)
{
    char path[PATH_MAX];
    struct stat status;

    snprintf(path, sizeof(path), "/proc/%s/ns/net", process);
    int netns = open(path, O_RDONLY | O_CLOEXEC);
    struct span key = {.data = (const char *)&status.st_ino, .length = sizeof(status.st_ino)};
    if (netns < 0 || fstat(netns, &status) != 0 || table_get(seen, key))
        system_close(&netns);
    else
        table_put(seen, key, seen);
    return netns;
}

bool unix_diag_nested_has(struct socket_file file)
{
    struct table seen = {0};
    int netns = open_new_namespace("self", &seen);
    DIR *processes = opendir("/proc");
    bool has = false;

    system_close(&netns);
    for (const struct dirent *entry; processes && !has && (entry = readdir(processes));) {
        if (ascii_is_digit(entry->d_name[0]))
            netns = open_new_namespace(entry->d_name, &seen);
        has = netns >= 0 && namespace_has(netns, file);
        system_close(&netns);
    }
    if (processes)
        closedir(processes);
    table_free(&seen, NULL);
    return has;
}

/* Connecting a datagram socket sends nothing, and fails in another way on a live stream socket. */
bool unix_socket_is_stale(int file)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int probe = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d", file);
    bool refused = probe >= 0 &&
                   connect(probe, (struct sockaddr *)&address, sizeof(address)) != 0 &&
                   errno == ECONNREFUSED;
    system_close(&probe);
    return refused;
}
