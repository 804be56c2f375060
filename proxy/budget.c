#include "proxy/budget.h"

#include "base/quantity.h"
#include "proxy/sandbox.h"

static size_t configured_limit(const struct sandbox *sandbox)
{
    uint64_t limit = sandbox->policy->limits[LIMIT_MEMORY];

    return !limit ? BUDGET_DEFAULT_LIMIT : limit < SIZE_MAX ? (size_t)limit : SIZE_MAX;
}

static size_t left_in_process(const struct commons *commons)
{
    size_t used = commons->memory;

    return used < commons->max_memory ? commons->max_memory - used : 0;
}

size_t budget_limit(const struct sandbox *sandbox)
{
    size_t left = left_in_process(sandbox->worker->commons);

    return left < configured_limit(sandbox) ? left : configured_limit(sandbox);
}

enum pressure budget_pressure(const struct sandbox *sandbox)
{
    size_t used = sandbox->meter->memory, limit = budget_limit(sandbox);

    if (used <= limit / 2)
        return PRESSURE_NONE;
    if (used <= limit / 4 * 3)
        return PRESSURE_SLOW;
    if (used <= limit)
        return PRESSURE_REFUSE;
    return used <= limit + limit / 8 ? PRESSURE_CLOSE : PRESSURE_RESET;
}

void budget_charge(struct sandbox *sandbox, size_t *charged, size_t bytes)
{
    size_t change = bytes - *charged; /* a decrease wraps round, and so does each sum */

    if (!change)
        return;
    *charged = bytes;
    sandbox->meter->memory += change;
    sandbox->worker->memory += change;
    sandbox->worker->commons->memory += change;
    sandbox->tasks.is_short_of_memory = budget_pressure(sandbox) >= PRESSURE_SLOW;
    if (sandbox->tasks.is_short_of_memory)
        task_group_throttle(&sandbox->tasks);
}

enum reason budget_reason(const struct sandbox *sandbox, struct arena *arena, const char **detail)
{
    const struct commons *commons = sandbox->worker->commons;
    char size[SIZE_TEXT];

    if (left_in_process(commons) >= configured_limit(sandbox)) {
        *detail = arena_format(arena, "limits.memory is %zu", configured_limit(sandbox));
        return REASON_LIMIT;
    }
    *detail = arena_format(arena, "the memory budget for all is %s",
                           quantity_format_size(commons->max_memory, size));
    return REASON_MEMORY_SHARE;
}
