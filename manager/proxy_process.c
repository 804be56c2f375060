#include "manager/proxy_process.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/system.h"
#include "manager/service.h"

/* Milliseconds that we wait for a word from the proxy. */
enum {
    PATIENCE = 20000
};

static bool speaks_in_time(const struct proxy_process *process)
{
    return poll(&(struct pollfd){process->channel, POLLIN}, 1, PATIENCE) > 0;
}

static bool proxy_await(struct proxy_process *process, struct error *error)
{
    struct message message;

    if (speaks_in_time(process) && channel_receive(process->channel, &message, NULL))
        return message.kind == PROXY_READY || error_set(error, "%s", message.text);
    /* A late answer would be taken for that of the next question. */
    kill(process->pid, SIGKILL);
    return error_set(error, "the proxy does not answer");
}

bool proxy_ask(struct proxy_process *process, const struct message *message,
               const struct span *content, struct error *error)
{
    int fd = content ? system_memory_file(*content) : -1;
    bool sent = (fd >= 0 || !content) && channel_send(process->channel, message, fd);

    system_close(&fd);
    return sent ? proxy_await(process, error) : error_system(error, "reach the proxy");
}

bool proxy_start(struct proxy_process *process, const struct proxy_plan *plan, struct error *error)
{
    struct error ignored;
    int ends[2];

    if (!channel_open(ends, error))
        return false;
    *process = (struct proxy_process){fork(), ends[0]};
    if (process->pid == 0)
        service_main(plan, ends[1]);
    system_close(&ends[1]);
    if (process->pid < 0) {
        system_close(&process->channel);
        return error_system(error, "start the proxy");
    }
    if (proxy_await(process, error))
        return true;
    proxy_stop(process, &ignored);
    return false;
}

bool proxy_print_line(struct proxy_process *process)
{
    struct message message;

    if (!channel_receive(process->channel, &message, NULL))
        return false;
    say("%s", message.text);
    return true;
}

bool proxy_stop(struct proxy_process *process, struct error *error)
{
    bool in_time;
    int status = 0;

    shutdown(process->channel, SHUT_WR);
    while ((in_time = speaks_in_time(process)) && proxy_print_line(process))
        ;
    if (!in_time)
        kill(process->pid, SIGKILL);
    waitpid(process->pid, &status, 0);
    system_close(&process->channel);
    if (!in_time)
        return error_set(error, "the proxy could not finish the audit log in time");
    if (WIFSIGNALED(status))
        return error_set(error, "the proxy died (%s)", strsignal(WTERMSIG(status)));
    return !WEXITSTATUS(status) ||
           error_set(error, "the proxy failed with status %d", WEXITSTATUS(status));
}
