#include "proxy/process/heartbeat.h"

#include <unistd.h>

static void beat(void *context)
{
    struct heartbeat_timer *timer = context;

    timer->heartbeat->count++;
    timer_set(&timer->timer, HEARTBEAT_INTERVAL);
}

void heartbeat_start(struct heartbeat_timer *timer, struct loop *loop, struct heartbeat *heartbeat)
{
    timer->heartbeat = heartbeat;
    heartbeat->thread = gettid();
    task_init(&timer->task, loop, beat, timer);
    timer_init(&timer->timer, &timer->task);
    beat(timer);
}

void heartbeat_stop(struct heartbeat_timer *timer)
{
    timer->heartbeat->thread = 0;
    timer_stop(&timer->timer);
    task_cancel(&timer->task);
}
