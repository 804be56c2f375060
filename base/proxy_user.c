#include "base/proxy_user.h"

#include <errno.h>
#include <grp.h>
#include <linux/capability.h>
#include <pwd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define USER_NAME "postern"

/* Neither Debian nor systemd assigns these ids, and they are among a container's 65,536. */
enum {
    FIRST_SPARE_ID = 65520,
    LAST_SPARE_ID = 65533
};

bool proxy_user_find(struct proxy_user *user, struct error *error)
{
    *user = (struct proxy_user){.is_needed = getuid() == 0 || geteuid() == 0};
    if (!user->is_needed)
        return true;

    const struct passwd *entry = getpwnam(USER_NAME);
    if (entry) {
        user->uid = entry->pw_uid;
        user->gid = entry->pw_gid;
        return (user->uid && user->gid) ||
               error_set(error, "the proxy runs as the user " USER_NAME ", which must not have "
                                "root's user id or group id");
    }
    for (unsigned id = LAST_SPARE_ID; id >= FIRST_SPARE_ID; id--) {
        if (getpwuid(id) || getgrgid(id))
            continue;
        user->uid = user->gid = id;
        return true;
    }
    return error_set(error, "the proxy needs a user of its own; make one with: "
                            "useradd --system --user-group " USER_NAME);
}

/* /proc belongs to the host's root, however deeply user namespaces are nested. */
static bool is_root_of_host(void)
{
    struct stat status;

    return stat("/proc", &status) != 0 || status.st_uid == 0;
}

/* The manager has the same capabilities, and needs this one to kill another user's process. */
static bool has_kill_capability(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

    syscall(SYS_capget, &header, sets);
    errno = EPERM;
    return sets[CAP_TO_INDEX(CAP_KILL)].effective & CAP_TO_MASK(CAP_KILL);
}

bool proxy_user_become(const struct proxy_user *user, struct error *warning)
{
    if (!user->is_needed || (has_kill_capability() && setgroups(0, NULL) == 0 &&
                             setresgid(user->gid, user->gid, user->gid) == 0 &&
                             setresuid(user->uid, user->uid, user->uid) == 0))
        return true;
    error_system(warning, "run the proxy as user %u", user->uid);
    error_append(warning,
                 ", so it keeps root's id, with no capabilities and no access to files; "
                 "start postern as another user, or with CAP_SETUID, CAP_SETGID and CAP_KILL");
    return !is_root_of_host();
}
