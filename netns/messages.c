#include "netns/messages.h"

#include <unistd.h>

#include "netns/launch.h"

/* Sets the error from a message that is not the one expected, or from none. */
static bool launch_failure(const struct message *message, struct error *error)
{
    if (!message || message->kind != LAUNCH_FAILED)
        return error_set(error, "a process died while the sandbox was being set up");
    error_set(error, "%s", message->text);
    error->code = message->value;
    return false;
}

bool launch_receive(int channel, enum launch_message kind, struct message *message, int *fd,
                    struct error *error)
{
    if (!channel_receive(channel, message, fd))
        return launch_failure(NULL, error);
    return message->kind == (int)kind || launch_failure(message, error);
}

bool launch_expect(int channel, enum launch_message kind, struct error *error)
{
    return launch_receive(channel, kind, &(struct message){0}, NULL, error);
}

bool launch_collect_doors(int channel, struct arena *arena, struct doors *doors,
                          struct error *error)
{
    struct message message;
    int fd;

    while (channel_receive(channel, &message, &fd)) {
        if (message.kind != LAUNCH_DOOR)
            return message.kind == LAUNCH_READY || launch_failure(&message, error);
        if (!doors_take(doors, arena, &message, fd, error))
            return false;
    }
    return launch_failure(NULL, error);
}

void launch_give_up(int channel, const struct error *error)
{
    channel_tell_text(channel, LAUNCH_FAILED, error->code, error->text);
    _exit(EXIT_POSTERN_FAILED);
}
