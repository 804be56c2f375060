/* Each of the proxy's event loops increments a counter, which the manager's watchdog reads. */
#pragma once

#include <stdatomic.h>
#include <sys/types.h>

#include "proxy/io/loop.h"

enum {
    HEARTBEAT_INTERVAL = 500 /* milliseconds */
};

/* In memory that the proxy shares with the manager. */
struct heartbeat {
    _Atomic pid_t thread; /* 0 while its loop is not running */
    atomic_uint count;
};

struct heartbeat_timer {
    struct heartbeat *heartbeat;
    struct task task;
    struct timer timer;
};

/* Both are called on the loop's own thread. */
void heartbeat_start(struct heartbeat_timer *timer, struct loop *loop, struct heartbeat *heartbeat);
void heartbeat_stop(struct heartbeat_timer *timer);
