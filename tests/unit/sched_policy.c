#include <errno.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/privileges.h"
#include "proxy/process/sched_policy.h"
#include "tests/unit/unit.h"

static bool choose(pid_t thread, int policy)
{
    return sched_setscheduler(thread, policy, &(struct sched_param){0}) == 0;
}

/* Turns every `step` milliseconds for `time`, and returns the thread's policy. */
static int drive(struct sched_policy *sched_policy, int64_t *now, int step, int time)
{
    for (int64_t end = *now + time; *now < end;)
        sched_policy_count_turn(sched_policy, *now += step);
    return sched_getscheduler(0);
}

TEST(only_sustained_load_makes_a_worker_patient)
{
    struct sched_policy sched_policy;
    int64_t now = 5000;

    assert_true(choose(0, SCHED_OTHER));
    sched_policy_init(&sched_policy);
    assert_int_equal(drive(&sched_policy, &now, 3, 2000), SCHED_OTHER);
    assert_int_equal(drive(&sched_policy, &now, 1, 100), SCHED_OTHER);
    assert_int_equal(drive(&sched_policy, &now, 1, 100), SCHED_BATCH);
    assert_int_equal(drive(&sched_policy, &now, 3, 50), SCHED_OTHER);
    assert_int_equal(drive(&sched_policy, &now, 1, 200), SCHED_BATCH);
    assert_int_equal(drive(&sched_policy, &now, 1000, 1), SCHED_OTHER);
}

TEST(the_operators_policy_stays)
{
    struct sched_policy sched_policy;
    int64_t now = 5000;

    assert_true(choose(0, SCHED_BATCH));
    sched_policy_init(&sched_policy);
    assert_int_equal(drive(&sched_policy, &now, 1, 200), SCHED_BATCH);
    assert_int_equal(drive(&sched_policy, &now, 1000, 1), SCHED_BATCH);
    assert_true(choose(0, SCHED_OTHER));
}

TEST(a_confined_proxy_may_set_its_own_sched_policy_and_no_more)
{
    struct error error;
    int status = -1;
    pid_t parent = getpid(), child = fork();

    if (!child)
        _exit(!(privileges_confine_proxy(&error) && choose(0, SCHED_BATCH) &&
                choose(0, SCHED_OTHER) && !choose(0, SCHED_IDLE) && errno == ENOSYS &&
                !choose(parent, SCHED_OTHER) && errno == ENOSYS));
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
}

int test_sched_policy(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_sustained_load_makes_a_worker_patient),
        cmocka_unit_test(the_operators_policy_stays),
        cmocka_unit_test(a_confined_proxy_may_set_its_own_sched_policy_and_no_more),
    };

    return cmocka_run_group_tests_name("sched_policy", tests, NULL, NULL);
}
