/* The last steps before a sandboxed command is executed. */
#include <errno.h>
#include <grp.h>
#include <string.h>
#include <unistd.h>

#include "base/privileges.h"
#include "base/system.h"
#include "netns/init.h"
#include "netns/messages.h"

static bool become(const struct account *account, struct error *error)
{
    return (setgroups(account->group_count, account->groups) == 0 &&
            setresgid(account->gid, account->gid, account->gid) == 0 &&
            setresuid(account->uid, account->uid, account->uid) == 0) ||
           error_system(error, "become user %u", account->uid);
}

void command_main(const struct launch_plan *plan, const struct inheritance *inheritance,
                  int channel)
{
    struct error error;

    if (!system_close_others(&channel, 1) || (inheritance->leads_group && setpgid(0, 0) != 0)) {
        error_system(&error, "prepare the command");
        launch_give_up(channel, &error);
    }
    if (!launch_expect(channel, LAUNCH_MAPPED, &error) ||
        (plan->account && !become(plan->account, &error)) || !privileges_confine_command(&error) ||
        !channel_tell(channel, LAUNCH_READY, 0) || !launch_expect(channel, LAUNCH_START, &error))
        launch_give_up(channel, &error);

    sigprocmask(SIG_SETMASK, &inheritance->signal_mask, NULL);
    execvpe(plan->arguments[0], plan->arguments, plan->environment);
    int status = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
    say("cannot run %s: %s", plan->arguments[0], strerror(errno));
    _exit(status);
}
