#include "netns/workload.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/capability.h>
#include <linux/nsfs.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/system.h"
#include "netns/namespace.h"

enum {
    MAX_STATUS = 1024 * 1024,
    PROC_PATH = 64
};

static const struct {
    const char *name;
    int number;
} CAPABILITIES[] = {{.name = "NET_RAW", .number = CAP_NET_RAW},
                    {.name = "SYS_MODULE", .number = CAP_SYS_MODULE},
                    {.name = "SYS_ADMIN", .number = CAP_SYS_ADMIN},
                    {.name = "NET_ADMIN", .number = CAP_NET_ADMIN}};

static void add_set(struct capabilities *capabilities, uint64_t set)
{
    for (size_t i = 0; i < COUNT(CAPABILITIES); i++) {
        if (!(set >> CAPABILITIES[i].number & 1))
            continue;
        if (CAPABILITIES[i].number == CAP_NET_RAW)
            capabilities->is_raw = true;
        else if (!capabilities->overriding || CAPABILITIES[i].number == CAP_NET_ADMIN)
            capabilities->overriding = CAPABILITIES[i].name;
    }
}

void capabilities_add(struct capabilities *capabilities, const char *capability)
{
    struct span name = span_of(capability);

    if (span_is_nocase(span_first(name, 4), "CAP_"))
        name = span_after(name, 4);
    for (size_t i = 0; i < COUNT(CAPABILITIES); i++)
        if (span_is_nocase(name, CAPABILITIES[i].name) || span_is_nocase(name, "ALL"))
            add_set(capabilities, 1ULL << CAPABILITIES[i].number);
}

bool capabilities_check(const struct capabilities *capabilities, bool has_inbound,
                        struct error *error)
{
    const char *name = capabilities->overriding ? capabilities->overriding : "NET_RAW";

    return (!capabilities->overriding && !(capabilities->is_raw && has_inbound)) ||
           error_set(error,
                     "the workload has CAP_%s, with which it could get round %s; start it without "
                     "that capability",
                     name,
                     capabilities->overriding ? "the fence" : "a fence that has inbound ports");
}

static const char *proc_path(pid_t pid, const char *name, char path[PROC_PATH])
{
    snprintf(path, PROC_PATH, "/proc/%d/%s", pid, name);
    return path;
}

/* A process whose first thread has ended shows its namespaces only through the others. */
static pid_t live_thread(pid_t pid)
{
    char path[PROC_PATH];
    DIR *threads = opendir(proc_path(pid, "task", path));
    uint64_t thread = 0;

    for (const struct dirent *entry; threads && (entry = readdir(threads));)
        if (span_to_number(span_of(entry->d_name), INT_MAX, &thread) && (pid_t)thread != pid)
            break;
    if (threads)
        closedir(threads);
    return (pid_t)thread;
}

/* The next process in the namespace, or 0. */
static pid_t next_process(DIR *processes, uint64_t namespace)
{
    char path[PROC_PATH];
    uint64_t number;

    for (const struct dirent *entry; processes && (entry = readdir(processes));) {
        if (!span_to_number(span_of(entry->d_name), INT_MAX, &number))
            continue;
        pid_t pid = (pid_t)number;
        uint64_t its = namespace_number_at(proc_path(pid, "ns/net", path));
        if (!its && (pid = live_thread(pid)))
            its = namespace_number_at(proc_path(pid, "ns/net", path));
        if (its == namespace)
            return pid;
    }
    return 0;
}

pid_t workload_find(uint64_t namespace)
{
    DIR *processes = opendir("/proc");
    pid_t pid = next_process(processes, namespace);

    if (processes)
        closedir(processes);
    return pid;
}

static const char *field_text(const char *status, const char *name)
{
    const char *place = strstr(status, name);

    return place ? place + strlen(name) : "ffffffffffffffff";
}

static uint64_t field(const char *status, const char *name)
{
    return strtoull(field_text(status, name), NULL, 16);
}

static bool has_own_files(pid_t pid)
{
    char path[PROC_PATH];
    struct stat its, ours;

    return stat(proc_path(pid, "root", path), &its) != 0 || stat("/", &ours) != 0 ||
           !system_is_same_file(&its, &ours);
}

/*
 * Root regains its bounding set by exec, and an image can bring a setuid program to get there. In a
 * user namespace of its own, any user may be root.
 */
static uint64_t attainable_set(pid_t pid, bool has_own_users)
{
    char path[PROC_PATH];
    struct buffer content = {0};
    uint64_t set = 0;

    if (system_read_file(proc_path(pid, "status", path), MAX_STATUS, &content)) {
        const char *status = buffer_text(&content);
        struct span ids = span_of(field_text(status, "\nUid:"));
        bool is_root = span_contains(span_first(ids, span_find(ids, "\n")), "\t0\t");
        set = field(status, "\nCapPrm:");
        if (field(status, "\nNoNewPrivs:") != 1 && (is_root || has_own_users || has_own_files(pid)))
            set |= field(status, "\nCapBnd:") | field(status, "\nCapInh:");
    }
    buffer_free(&content);
    return set;
}

/* Capabilities count only in the user namespace that owns the network's. From above, all may. */
static uint64_t set_over(int namespace, pid_t pid)
{
    char path[PROC_PATH];
    uint64_t its = namespace_number_at(proc_path(pid, "ns/user", path));
    int users = ioctl(namespace, NS_GET_USERNS);
    uint64_t set = users < 0 || namespace_number(users) == its
                       ? attainable_set(pid, its != namespace_number_at("/proc/self/ns/user"))
                       : 0;

    while (users >= 0) {
        int parent = ioctl(users, NS_GET_PARENT);
        system_close(&users);
        users = parent;
        if (users >= 0 && namespace_number(users) == its)
            set = UINT64_MAX;
    }
    return set;
}

size_t workload_scan(int namespace, pid_t except, struct capabilities *capabilities)
{
    DIR *processes = opendir("/proc");
    uint64_t number = namespace_number(namespace);
    size_t count = 0;

    if (!processes) {
        add_set(capabilities, UINT64_MAX);
        return 0;
    }
    for (pid_t pid; (pid = next_process(processes, number));) {
        if (pid != except)
            add_set(capabilities, set_over(namespace, pid));
        count++;
    }
    closedir(processes);
    return count;
}

int workload_open(const char *root, const char *path)
{
    struct open_how how = {.flags = O_PATH | O_CLOEXEC,
                           .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    int directory = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
    int place = directory < 0 ? -1 : (int)syscall(SYS_openat2, directory, path, &how, sizeof(how));
    char again[PROC_PATH];
    struct stat status;

    snprintf(again, sizeof(again), "/proc/self/fd/%d", place);
    int fd = fstat(place, &status) == 0 && S_ISREG(status.st_mode)
                 ? open(again, O_RDONLY | O_CLOEXEC | O_NONBLOCK)
                 : -1;
    system_close(&place);
    system_close(&directory);
    return fd;
}
