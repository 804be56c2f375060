#include "base/privileges.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/netlink.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <seccomp.h>

#include "base/memory.h"

/* The kernel ignores the upper half of an int argument, so a filter must too. */
#define INT_IS(index, value) SCMP_CMP(index, SCMP_CMP_MASKED_EQ, 0xffffffff, value)
#define BITS_ARE(index, mask, value) SCMP_CMP(index, SCMP_CMP_MASKED_EQ, mask, value)

/* clang-format off */
static const int PROXY_CALLS[] = {
    /* sockets and pipes */
    SCMP_SYS(accept4), SCMP_SYS(bind), SCMP_SYS(close), SCMP_SYS(connect), SCMP_SYS(fcntl),
    SCMP_SYS(fcntl64), SCMP_SYS(getpeername), SCMP_SYS(getsockname), SCMP_SYS(getsockopt),
    SCMP_SYS(dup3), SCMP_SYS(pipe2), SCMP_SYS(read), SCMP_SYS(readv), SCMP_SYS(recv), SCMP_SYS(recvfrom),
    SCMP_SYS(recvmsg), SCMP_SYS(send), SCMP_SYS(sendmsg), SCMP_SYS(sendto), SCMP_SYS(setsockopt),
    SCMP_SYS(shutdown), SCMP_SYS(splice), SCMP_SYS(write), SCMP_SYS(writev),
    /* waiting */
    SCMP_SYS(clock_gettime), SCMP_SYS(clock_gettime64), SCMP_SYS(epoll_ctl), SCMP_SYS(epoll_pwait),
    SCMP_SYS(epoll_wait), SCMP_SYS(futex), SCMP_SYS(futex_time64), SCMP_SYS(gettimeofday),
    SCMP_SYS(poll), SCMP_SYS(ppoll), SCMP_SYS(restart_syscall), SCMP_SYS(sched_yield),
    SCMP_SYS(time),
    /* the resolver's files */
    SCMP_SYS(fstat), SCMP_SYS(fstat64), SCMP_SYS(lseek), SCMP_SYS(newfstatat), SCMP_SYS(statx),
    SCMP_SYS(uname),
    /* the room on the log's disk */
    SCMP_SYS(fstatfs), SCMP_SYS(fstatfs64),
    /* what a named sandbox keeps across restarts */
    SCMP_SYS(pwrite64),
    /* memory, randomness, and ending */
    SCMP_SYS(brk), SCMP_SYS(exit), SCMP_SYS(exit_group), SCMP_SYS(getpid), SCMP_SYS(getrandom),
    SCMP_SYS(gettid), SCMP_SYS(madvise), SCMP_SYS(mremap), SCMP_SYS(munmap),
    SCMP_SYS(rt_sigaction), SCMP_SYS(rt_sigprocmask), SCMP_SYS(rt_sigreturn),
    /* libraries ask these before they trust the environment */
    SCMP_SYS(getegid), SCMP_SYS(geteuid), SCMP_SYS(getgid), SCMP_SYS(getuid),
#ifdef __SANITIZE_ADDRESS__
    /* the leak checker stops the process to read it */
    SCMP_SYS(clone), SCMP_SYS(getdents), SCMP_SYS(getdents64), SCMP_SYS(getppid), SCMP_SYS(open),
    SCMP_SYS(prctl), SCMP_SYS(ptrace), SCMP_SYS(readlink), SCMP_SYS(sigaltstack), SCMP_SYS(wait4),
#endif
};
/* clang-format on */

static bool forbid_new_privileges(struct error *error)
{
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 || error_system(error, "set no_new_privs");
}

bool privileges_drop(struct error *error)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};

    if (syscall(SYS_capset, &header, none) != 0)
        return error_system(error, "drop capabilities");
    if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) != 0)
        return error_system(error, "turn off core dumps");
    return forbid_new_privileges(error);
}

/* Loads the filter for all threads if it was built whole, and frees it. */
static bool load(scmp_filter_ctx filter, bool whole, struct error *error)
{
    int result = -EINVAL;

    if (whole && seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1) == 0)
        result = seccomp_load(filter);
    seccomp_release(filter);
    errno = -result;
    return result == 0 || error_system(error, "load the seccomp filter");
}

static bool add_if(scmp_filter_ctx filter, uint32_t action, int call, struct scmp_arg_cmp test)
{
    return seccomp_rule_add(filter, action, call, 1, test) == 0;
}

/* For the calling thread alone. */
static bool may_choose_policy(scmp_filter_ctx filter, uint32_t policy)
{
    return seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(sched_setscheduler), 2, INT_IS(0, 0),
                            INT_IS(1, policy)) == 0;
}

bool privileges_confine_proxy(struct error *error)
{
    const uint32_t allow = SCMP_ACT_ALLOW;

    if (!privileges_drop(error))
        return false;
    /* An error and not death, so that a newer library can fall back from a call that it tries. */
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
    bool whole = filter != NULL;
    for (size_t i = 0; whole && i < COUNT(PROXY_CALLS); i++)
        whole = seccomp_rule_add(filter, allow, PROXY_CALLS[i], 0) == 0;
    whole = whole && add_if(filter, allow, SCMP_SYS(socket), INT_IS(0, AF_INET)) &&
            add_if(filter, allow, SCMP_SYS(socket), INT_IS(0, AF_INET6)) &&
            seccomp_rule_add(filter, allow, SCMP_SYS(socket), 2, INT_IS(0, AF_NETLINK),
                             INT_IS(2, NETLINK_ROUTE)) == 0 &&
            add_if(filter, allow, SCMP_SYS(openat),
                   BITS_ARE(2, O_ACCMODE | O_CREAT | O_TRUNC, O_RDONLY)) &&
            add_if(filter, allow, SCMP_SYS(mmap), BITS_ARE(2, PROT_EXEC, 0)) &&
            add_if(filter, allow, SCMP_SYS(mmap2), BITS_ARE(2, PROT_EXEC, 0)) &&
            add_if(filter, allow, SCMP_SYS(mprotect), BITS_ARE(2, PROT_EXEC, 0)) &&
            may_choose_policy(filter, SCHED_OTHER) && may_choose_policy(filter, SCHED_BATCH) &&
            add_if(filter, allow, SCMP_SYS(tgkill), INT_IS(0, (uint32_t)getpid()));
    return load(filter, whole, error);
}

/* The same processor's other calling conventions get the same filter; any else is killed. */
static bool add_sibling_architectures(scmp_filter_ctx filter)
{
    switch (seccomp_arch_native()) {
    case SCMP_ARCH_X86_64:
        return seccomp_arch_add(filter, SCMP_ARCH_X86) == 0;
    case SCMP_ARCH_AARCH64:
        return seccomp_arch_add(filter, SCMP_ARCH_ARM) == 0;
    default:
        return true;
    }
}

bool privileges_confine_command(struct error *error)
{
    /* io_uring makes sockets without the system call that is filtered here. */
    static const int ring_calls[] = {SCMP_SYS(io_uring_setup), SCMP_SYS(io_uring_enter),
                                     SCMP_SYS(io_uring_register)};

    if (!forbid_new_privileges(error))
        return false;
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    bool whole = filter && add_sibling_architectures(filter);
    for (size_t i = 0; whole && i < COUNT(ring_calls); i++)
        whole = seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), ring_calls[i], 0) == 0;
    /* vsock reaches the hypervisor from any namespace; the ioctls type into the caller's shell. */
    whole = whole &&
            add_if(filter, SCMP_ACT_ERRNO(EAFNOSUPPORT), SCMP_SYS(socket), INT_IS(0, AF_VSOCK)) &&
            add_if(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(ioctl), INT_IS(1, TIOCSTI)) &&
            add_if(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(ioctl), INT_IS(1, TIOCLINUX));
    return load(filter, whole, error);
}
