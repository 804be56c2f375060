#include "proxy/process/channel.h"

#include <poll.h>
#include <stdio.h>

/*
 * The queue cannot reach its limit. RUN_LINES_MAX bounds the lines to print, and the control loop
 * reads no request while an answer is queued. So sending fails only if the manager has gone.
 */
void manager_channel_send(struct manager_channel *channel, enum proxy_message kind, unsigned id,
                          const char *text)
{
    struct ipc_message message = {.kind = kind, .id = id};

    snprintf(message.text, sizeof(message.text), "%s", text);
    pthread_mutex_lock(&channel->lock);
    ipc_queue_send(&channel->queue, channel->fd, &message, -1);
    pthread_mutex_unlock(&channel->lock);
}

void manager_channel_print(void *channel, const char *line)
{
    manager_channel_send(channel, PROXY_PRINT, 0, line);
}

bool manager_channel_flush(struct manager_channel *channel)
{
    pthread_mutex_lock(&channel->lock);
    ipc_queue_flush(&channel->queue, channel->fd);
    bool is_empty = !channel->queue.count;
    pthread_mutex_unlock(&channel->lock);
    return is_empty;
}

void manager_channel_finish(struct manager_channel *channel)
{
    while (!manager_channel_flush(channel))
        poll(&(struct pollfd){.fd = channel->fd, .events = POLLOUT}, 1, -1);
}
