#include "proxy/io/loop.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/lasting.h"
#include "base/system.h"

/* libevent keeps a few bytes for each descriptor number that a loop has ever watched. */
static void lend_memory(void)
{
    event_set_mem_functions(lasting_new, lasting_resize, lasting_free);
}

bool loop_init(struct loop *loop, struct error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, lend_memory);
    struct event_config *config = event_config_new();
    *loop = (struct loop){.now = system_now()};
    TAILQ_INIT(&loop->ready);
    if (config) {
        event_config_set_flag(config, EVENT_BASE_FLAG_IGNORE_ENV | EVENT_BASE_FLAG_NOLOCK);
        loop->base = event_base_new_with_config(config);
        event_config_free(config);
    }
    return loop->base || error_system(error, "make an event loop");
}

void loop_turn(struct loop *loop)
{
    if (event_base_loop(loop->base, TAILQ_EMPTY(&loop->ready) ? EVLOOP_ONCE : EVLOOP_NONBLOCK) < 0)
        abort();
    loop->now = system_now();
    for (struct task *task; (task = TAILQ_FIRST(&loop->ready));) {
        task_cancel(task);
        task->run(task->context);
    }
}

void loop_free(struct loop *loop)
{
    if (loop->base)
        event_base_free(loop->base);
}

void task_init(struct task *task, struct loop *loop, void (*run)(void *), void *context)
{
    *task = (struct task){.loop = loop, .run = run, .context = context};
}

void task_wake(struct task *task)
{
    if (!task->is_ready)
        TAILQ_INSERT_TAIL(&task->loop->ready, task, link);
    task->is_ready = true;
}

void task_cancel(struct task *task)
{
    if (task->is_ready)
        TAILQ_REMOVE(&task->loop->ready, task, link);
    task->is_ready = false;
}

static void on_watch(evutil_socket_t fd, short what, void *context)
{
    struct watch *watch = context;

    (void)fd;
    /*
     * A socket is nearly always writable, so that watch fires once. A read watch stays on, which
     * saves two system calls a message, until its user stops reading.
     */
    if (watch->fired || (what & EV_WRITE))
        watch_stop(watch);
    if (!watch->fired)
        task_wake(watch->task);
    watch->fired = true;
}

void watch_init(struct watch *watch, struct task *task, int fd, short what)
{
    *watch = (struct watch){.task = task};
    event_assign(&watch->event, task->loop->base, fd, (short)(what | EV_PERSIST), on_watch, watch);
}

void watch_arm(struct watch *watch)
{
    watch->fired = false;
    if (!watch->is_on)
        watch->is_on = event_add(&watch->event, NULL) == 0;
}

void watch_stop(struct watch *watch)
{
    if (watch->is_on)
        event_del(&watch->event);
    watch->is_on = false;
}

static void schedule(struct timer *timer, int64_t now)
{
    int64_t delay = timer->deadline - now;

    timer->scheduled = timer->deadline;
    event_add(&timer->event, &(struct timeval){delay / 1000, delay % 1000 * 1000});
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
    struct timer *timer = context;
    int64_t now = system_now();

    (void)fd;
    (void)what;
    timer->scheduled = 0;
    if (now < timer->deadline)
        schedule(timer, now);
    else
        task_wake(timer->task);
}

void timer_init(struct timer *timer, struct task *task)
{
    *timer = (struct timer){.task = task};
    event_assign(&timer->event, task->loop->base, -1, 0, on_timer, timer);
}

void timer_set(struct timer *timer, int milliseconds)
{
    int64_t now = timer->task->loop->now;

    timer->deadline = now + milliseconds;
    if (!timer->scheduled || timer->deadline < timer->scheduled)
        schedule(timer, now);
}

bool timer_expired(const struct timer *timer)
{
    return timer->deadline && timer->task->loop->now >= timer->deadline;
}

void timer_stop(struct timer *timer)
{
    if (timer->scheduled)
        event_del(&timer->event);
    timer->deadline = timer->scheduled = 0;
}
