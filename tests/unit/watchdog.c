/* A child process stands in for a proxy with one loop, which has missed its heartbeat. */
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "manager/watchdog.h"
#include "tests/unit/unit.h"

enum {
    LONG_ENOUGH = 1000, /* milliseconds, to miss a heartbeat and pass a limit of 100 */
    NEVER = 60000,
    STACK_SIZE = 256 * 1024
};

static const struct watchdog_limits SHORT = {.stopped = 100, .blocked = 100, .spinning = 100};

static int block(void *unused)
{
    (void)unused;
    prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
    return pause();
}

static int spin(void *unused)
{
    for (volatile bool forever = !unused; forever;)
        ;
    return 0;
}

static int stop(void *unused)
{
    (void)unused;
    return raise(SIGSTOP);
}

/* The parent of a vfork() is in the same state as a thread that waits for a disk. */
static int wait_uninterruptibly(void *unused)
{
    static char stack[STACK_SIZE];

    return clone(block, stack + sizeof(stack), CLONE_VFORK | SIGCHLD, unused);
}

static pid_t start(struct watchdog *watchdog, int (*behave)(void *))
{
    struct error error;

    assert_true(watchdog_init(watchdog, 1, &error));
    pid_t child = fork();
    if (!child)
        _exit(behave(NULL));
    assert_true(child > 0);
    watchdog->heartbeats->thread = child;
    watchdog->heartbeats->count++;
    return child;
}

static void end(struct watchdog *watchdog, pid_t child)
{
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    watchdog_free(watchdog);
}

static const char *watch(int (*behave)(void *), const struct watchdog_limits *limits, int time)
{
    struct watchdog watchdog;
    pid_t child = start(&watchdog, behave);
    const char *how = NULL;

    while (!how && watchdog.watched < time) {
        usleep(20 * 1000);
        how = watchdog_check(&watchdog, child, 0, limits);
    }
    end(&watchdog, child);
    return how ? how : "is alive";
}

TEST(a_hung_proxy_is_noticed)
{
    assert_string_equal(watch(stop, &SHORT, NEVER), "was stopped by a signal");
    assert_string_equal(watch(block, &SHORT, NEVER), "was blocked");
    assert_string_equal(watch(spin, &SHORT, NEVER), "was stuck in a loop");
}

TEST(a_slow_proxy_is_left_alone)
{
    struct watchdog_limits limits = {.stopped = 100, .blocked = 100, .spinning = NEVER};

    assert_string_equal(watch(spin, &limits, LONG_ENOUGH), "is alive");
    assert_string_equal(watch(wait_uninterruptibly, &SHORT, LONG_ENOUGH), "is alive");
}

TEST(time_in_which_the_manager_did_not_run_is_not_counted)
{
    struct watchdog_limits limits = {.stopped = 500, .blocked = 500, .spinning = 500};
    struct watchdog watchdog;
    pid_t child = start(&watchdog, stop);

    waitid(P_PID, (id_t)child, &(siginfo_t){0}, WSTOPPED | WNOWAIT);
    watchdog.last_check -= NEVER;
    const char *how = watchdog_check(&watchdog, child, 0, &limits);
    end(&watchdog, child);
    assert_null(how);
}

int test_watchdog(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hung_proxy_is_noticed),
        cmocka_unit_test(a_slow_proxy_is_left_alone),
        cmocka_unit_test(time_in_which_the_manager_did_not_run_is_not_counted),
    };

    return cmocka_run_group_tests_name("watchdog", tests, NULL, NULL);
}
