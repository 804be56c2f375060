#include "netns/replica.h"

#include <errno.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/privileges.h"
#include "base/system.h"
#include "netns/links.h"
#include "netns/messages.h"
#include "netns/namespace.h"
#include "netns/users.h"

enum {
    LINK_BITS6 = 64
};

/* `run` looks for sockets in these, and should find none of the real machine's. */
static bool empty_scratch_directories(struct error *error)
{
    static const char *const paths[] = {REPLICA_SCRATCH, "/var/tmp", "/dev/shm"};

    for (size_t i = 0; i < COUNT(paths); i++)
        if (mount("tmpfs", paths[i], "tmpfs", MS_NOSUID | MS_NODEV, "mode=700") != 0 &&
            (errno != ENOENT || i == 0))
            return error_system(error, "mount a fresh %s", paths[i]);
    return chdir(REPLICA_SCRATCH) == 0 || error_system(error, "enter " REPLICA_SCRATCH);
}

static bool build_outside(struct replica *replica, struct error *error)
{
    if (unshare(CLONE_NEWNET) != 0)
        return error_system(error, "make the probe's namespaces");
    if ((replica->outside = namespace_open(NAMESPACE_OWN, error)) < 0 ||
        !links_add_address("lo", &REPLICA_ORIGIN, 32, error) ||
        !links_add_veth(replica->host, error))
        return false;
    replica->has_ipv6 = address_can_use_ipv6();
    return !replica->has_ipv6 ||
           links_add_address(LINK_OUR_DEVICE, &REPLICA_GATEWAY6, LINK_BITS6, error);
}

static bool build_network(struct replica *replica, struct error *error)
{
    return (replica->host = namespace_open(NAMESPACE_OWN, error)) >= 0 &&
           build_outside(replica, error) &&
           (setns(replica->host, CLONE_NEWNET) == 0 ||
            error_system(error, "enter the probe's network namespace")) &&
           links_set_up_guest(error) &&
           (!replica->has_ipv6 ||
            links_add_address(LINK_GUEST_DEVICE, &REPLICA_HOST6, LINK_BITS6, error));
}

static _Noreturn void replica_main(const struct view *view, replica_work *work, void *job,
                                   int channel)
{
    struct replica replica = {.host = -1, .outside = -1};
    struct error error;

    /* If the caller has died already, the channel says so. */
    prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
    if (!launch_expect(channel, LAUNCH_MAPPED, &error))
        launch_give_up(channel, &error);
    if (!view_build(view, -1, &error) || !empty_scratch_directories(&error) ||
        !build_network(&replica, &error)) {
        users_explain(&error);
        launch_give_up(channel, &error);
    }
    if (!work(&replica, job, &error))
        launch_give_up(channel, &error);
    channel_tell(channel, LAUNCH_READY, 0);
    _exit(0);
}

bool replica_run(const struct view *view, replica_work *work, void *job, struct error *error)
{
    int ends[2];

    if (!channel_open(ends, error))
        return false;
    pid_t child = users_fork(CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET);
    if (child == 0) {
        system_close(&ends[0]);
        replica_main(view, work, job, ends[1]);
    }
    system_close(&ends[1]);
    bool done =
        child < 0 ? error_system(error, "make the probe's namespaces") : users_map(child, error);
    if (done) {
        channel_tell(ends[0], LAUNCH_MAPPED, 0);
        done = launch_expect(ends[0], LAUNCH_READY, error);
    } else {
        users_explain(error);
    }
    system_close(&ends[0]);
    if (child > 0)
        waitpid(child, NULL, 0);
    return done;
}

/* A user's process is dumpable, or it could not map ids for its children. */
bool replica_become_user(struct error *error)
{
    return geteuid() == 0 ||
           (privileges_drop(error) && (prctl(PR_SET_DUMPABLE, 1, 0, 0, 0) == 0 ||
                                       error_system(error, "become an ordinary process")));
}
