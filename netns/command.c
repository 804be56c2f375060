/* The last steps before a sandboxed command is executed. */
#include <errno.h>
#include <grp.h>
#include <pthread.h>
#include <semaphore.h>
#include <string.h>
#include <unistd.h>

#include "base/privileges.h"
#include "base/system.h"
#include "netns/init.h"
#include "netns/messages.h"
#include "netns/socket_filter.h"

static bool become(const struct account *account, struct error *error)
{
    return (setgroups(account->group_count, account->groups) == 0 &&
            setresgid(account->gid, account->gid, account->gid) == 0 &&
            setresuid(account->uid, account->uid, account->uid) == 0) ||
           error_system(error, "become user %u", account->uid);
}

struct handover {
    int channel, listener, problem;
    sem_t is_installed;
};

static void *send_listener(void *context)
{
    struct handover *handover = context;

    TEMP_FAILURE_RETRY(sem_wait(&handover->is_installed));
    if (!ipc_send(handover->channel,
                  &(struct ipc_message){.kind = LAUNCH_READY, .value = handover->problem},
                  handover->listener))
        _exit(EXIT_POSTERN_FAILED);
    return NULL;
}

/* The filter would hold our own sendmsg(), so a thread that predates it sends the listener. */
static bool install_socket_filter(int channel, struct error *error)
{
    struct handover handover = {.channel = channel};
    pthread_t thread;

    sem_init(&handover.is_installed, 0, 0);
    errno = pthread_create(&thread, NULL, send_listener, &handover);
    if (errno)
        return error_system(error, "start a thread");
    handover.listener = socket_filter_install();
    handover.problem = handover.listener < 0 ? errno : 0;
    sem_post(&handover.is_installed);
    pthread_join(thread, NULL);
    system_close(&handover.listener);
    return true;
}

void command_main(const struct launch_plan *plan, const struct inherited_state *inherited,
                  int channel)
{
    struct ipc_message mapped;
    struct error error;

    if (!system_close_others(&channel, 1) || (inherited->leads_group && setpgid(0, 0) != 0)) {
        error_system(&error, "prepare the command");
        launch_fail(channel, &error);
    }
    if (!launch_receive(channel, LAUNCH_MAPPED, &mapped, NULL, &error) ||
        (plan->account && !become(plan->account, &error)) || !privileges_confine_command(&error) ||
        !(mapped.value ? install_socket_filter(channel, &error)
                       : ipc_send_value(channel, LAUNCH_READY, 0)))
        launch_fail(channel, &error);
    if (!launch_expect(channel, LAUNCH_START, &error))
        _exit(EXIT_POSTERN_FAILED);

    sigprocmask(SIG_SETMASK, &inherited->signal_mask, NULL);
    execvpe(plan->arguments[0], plan->arguments, plan->environment);
    int status = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
    log_stderr("cannot run %s: %s", plan->arguments[0], strerror(errno));
    _exit(status);
}
