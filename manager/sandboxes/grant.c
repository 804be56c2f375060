#include "manager/sandboxes/grant.h"

#include <time.h>

#include "base/system.h"

#define WALL_DEADLINE "expires_ms"
#define BOOT_DEADLINE "expires_boot_ms"

enum {
    MIN_CLOCK_STEP = 500 /* milliseconds; two readings of the clocks may differ by less */
};

static int64_t boot_time(void)
{
    struct timespec now;

    clock_gettime(CLOCK_BOOTTIME, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

json_t *grant_new(const char *rule, int64_t lifetime)
{
    json_t *grant = json_pack("{s:s}", "rule", rule);

    if (lifetime != GRANT_UNLIMITED) {
        json_set_integer(grant, WALL_DEADLINE, system_date() + lifetime);
        json_set_integer(grant, BOOT_DEADLINE, boot_time() + lifetime);
    }
    return grant;
}

static bool is_valid_deadline(const json_t *deadline)
{
    return !deadline || (json_is_integer(deadline) && json_integer_value(deadline) >= 0);
}

bool grant_is_valid(const json_t *grant)
{
    const json_t *wall = json_object_get(grant, WALL_DEADLINE);
    const json_t *boot = json_object_get(grant, BOOT_DEADLINE);

    return json_get_string(grant, "rule") && is_valid_deadline(wall) && is_valid_deadline(boot) &&
           (wall || !boot);
}

bool grant_add_boot_deadline(json_t *grant)
{
    if (!json_object_get(grant, WALL_DEADLINE) || json_object_get(grant, BOOT_DEADLINE))
        return false;
    int64_t left = grant_time_left(grant), deadline = 0;
    if (left > 0 && __builtin_add_overflow(boot_time(), left, &deadline))
        deadline = INT64_MAX;
    json_set_integer(grant, BOOT_DEADLINE, deadline);
    return true;
}

static int64_t time_until(const json_t *grant, const char *deadline, int64_t now)
{
    return json_object_get(grant, deadline) ? json_get_integer(grant, deadline) - now
                                            : GRANT_UNLIMITED;
}

int64_t grant_time_left(const json_t *grant)
{
    int64_t by_wall = time_until(grant, WALL_DEADLINE, system_date());
    int64_t by_boot = time_until(grant, BOOT_DEADLINE, boot_time());

    return by_wall < by_boot ? by_wall : by_boot;
}

bool grant_has_expired(const json_t *grant)
{
    return grant_time_left(grant) <= 0;
}

json_t *grant_summarize(const json_t *grant)
{
    json_t *summary = json_object();

    json_copy_member(summary, grant, "rule");
    if (!json_object_get(grant, WALL_DEADLINE))
        return summary;
    /* After the wall clock was set back, the grant ends at an earlier date than it was given. */
    int64_t end = system_date() + grant_time_left(grant);
    int64_t given = json_get_integer(grant, WALL_DEADLINE);
    json_set_integer(summary, WALL_DEADLINE, end < given - MIN_CLOCK_STEP ? end : given);
    return summary;
}
