#include "manager/sandboxes/grant.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/memory.h"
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

static int64_t deadline_after(int64_t now, int64_t lifetime)
{
    return lifetime > GRANT_UNLIMITED - now ? GRANT_UNLIMITED : now + lifetime;
}

static void append(struct grants *grants, const char *rule, int64_t boot_deadline,
                   int64_t wall_deadline)
{
    size_t size = strlen(rule) + 1;

    grants->items = memory_resize(grants->items, grants->count + 1, sizeof(struct grant));
    grants->items[grants->count++] = (struct grant){.rule = memcpy(memory_new(size), rule, size),
                                                    .boot_deadline = boot_deadline,
                                                    .wall_deadline = wall_deadline};
}

void grants_add(struct grants *grants, const char *rule, int64_t lifetime)
{
    append(grants, rule, deadline_after(boot_time(), lifetime),
           deadline_after(system_date(), lifetime));
}

struct grants grants_without(const struct grants *grants, const char *rule)
{
    struct grants copy = {0};

    for (size_t i = 0; i < grants->count; i++) {
        const struct grant *grant = &grants->items[i];
        if (strcmp(grant->rule, rule) != 0)
            append(&copy, grant->rule, grant->boot_deadline, grant->wall_deadline);
    }
    return copy;
}

char *grants_remove(struct grants *grants, size_t index)
{
    char *rule = grants->items[index].rule;

    grants->count--;
    memmove(&grants->items[index], &grants->items[index + 1],
            (grants->count - index) * sizeof(struct grant));
    return rule;
}

void grants_free(struct grants *grants)
{
    for (size_t i = 0; i < grants->count; i++)
        free(grants->items[i].rule);
    free(grants->items);
    *grants = (struct grants){0};
}

int64_t grant_time_left(const struct grant *grant)
{
    if (grant->wall_deadline == GRANT_UNLIMITED && grant->boot_deadline == GRANT_UNLIMITED)
        return GRANT_UNLIMITED;
    int64_t by_wall = grant->wall_deadline - system_date();
    int64_t by_boot = grant->boot_deadline - boot_time();

    return by_wall < by_boot ? by_wall : by_boot;
}

bool grants_parse(const json_t *list, struct grants *grants, bool *was_migrated)
{
    static const struct json_member members[] = {{.key = WALL_DEADLINE, .type = MEMBER_INTEGER},
                                                 {.key = BOOT_DEADLINE, .type = MEMBER_INTEGER},
                                                 {.key = NULL}};
    struct error ignored;

    JSON_FOREACH (item, list) {
        const char *rule = json_get_string(item, "rule");
        bool has_wall = json_object_get(item, WALL_DEADLINE);
        bool has_boot = json_object_get(item, BOOT_DEADLINE);
        if (!rule || !json_check_member_types(item, members, &ignored) || (has_boot && !has_wall))
            return false;
        int64_t wall = has_wall ? json_get_integer(item, WALL_DEADLINE) : GRANT_UNLIMITED;
        int64_t boot = has_boot ? json_get_integer(item, BOOT_DEADLINE) : GRANT_UNLIMITED;
        if (has_wall && !has_boot) {
            int64_t left = wall - system_date();
            boot = left > 0 ? deadline_after(boot_time(), left) : 0;
            *was_migrated = true;
        }
        append(grants, rule, boot, wall);
    }
    return !list || json_is_array(list);
}

static json_t *append_rule(json_t *list, const struct grant *grant)
{
    json_t *item = json_pack("{s:s}", "rule", grant->rule);

    json_array_append_new(list, item);
    return item;
}

json_t *grants_to_stored(const struct grants *grants)
{
    json_t *list = json_array();

    for (size_t i = 0; i < grants->count; i++) {
        const struct grant *grant = &grants->items[i];
        json_t *item = append_rule(list, grant);
        if (grant_time_left(grant) == GRANT_UNLIMITED)
            continue;
        json_set_integer(item, WALL_DEADLINE, grant->wall_deadline);
        json_set_integer(item, BOOT_DEADLINE, grant->boot_deadline);
    }
    return list;
}

json_t *grants_to_summary(const struct grants *grants)
{
    json_t *list = json_array();

    for (size_t i = 0; i < grants->count; i++) {
        const struct grant *grant = &grants->items[i];
        json_t *item = append_rule(list, grant);
        int64_t left = grant_time_left(grant), given = grant->wall_deadline;
        if (left == GRANT_UNLIMITED)
            continue;
        /* If the wall clock was set back, the grant ends before its stored date. */
        int64_t end = deadline_after(system_date(), left);
        json_set_integer(item, WALL_DEADLINE, end < given - MIN_CLOCK_STEP ? end : given);
    }
    return list;
}
