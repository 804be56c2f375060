/* The proxy's end of its socket to the manager. Any thread may send, and sending never blocks. */
#pragma once

#include <pthread.h>

#include "proxy/process/ipc.h"

struct manager_channel {
    int fd;
    pthread_mutex_t lock; /* for the queue */
    struct ipc_queue queue;
};

void manager_channel_send(struct manager_channel *channel, enum proxy_message kind, unsigned id,
                          const char *text);
/* Has the manager print a line. */
void manager_channel_print(void *channel, const char *line);
/* Sends as much of the queue as the socket takes. Returns true if nothing is left. */
bool manager_channel_flush(struct manager_channel *channel);
/* For when the process is about to exit. Blocks until the queue is empty. */
void manager_channel_finish(struct manager_channel *channel);
