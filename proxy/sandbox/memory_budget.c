#include "proxy/sandbox/memory_budget.h"

#include "base/units.h"
#include "proxy/sandbox/sandbox.h"

enum {
    MIB = 1024 * 1024
};

static size_t configured_limit(const struct sandbox *sandbox)
{
    uint64_t limit = sandbox->policy->limits[LIMIT_MEMORY];

    return !limit ? MEMORY_BUDGET_DEFAULT_LIMIT : limit < SIZE_MAX ? (size_t)limit : SIZE_MAX;
}

static size_t left_in_process(const struct proxy_shared *shared)
{
    size_t used = shared->memory;

    return used < shared->max_memory ? shared->max_memory - used : 0;
}

size_t memory_budget_limit(const struct sandbox *sandbox)
{
    size_t left = left_in_process(sandbox->worker->shared);

    return left < configured_limit(sandbox) ? left : configured_limit(sandbox);
}

enum pressure memory_budget_pressure(const struct sandbox *sandbox)
{
    size_t used = sandbox->usage->memory, limit = memory_budget_limit(sandbox);

    if (used <= limit / 2)
        return PRESSURE_NONE;
    if (used <= limit / 4 * 3)
        return PRESSURE_SLOW;
    if (used <= limit)
        return PRESSURE_REFUSE;
    return used <= limit + limit / 8 ? PRESSURE_CLOSE : PRESSURE_RESET;
}

void memory_budget_charge(struct sandbox *sandbox, size_t *charged, size_t bytes)
{
    size_t change = bytes - *charged; /* for a decrease, this and the sums wrap around */

    if (!change)
        return;
    *charged = bytes;
    sandbox->usage->memory += change;
    sandbox->worker->memory += change;
    sandbox->worker->shared->memory += change;
    sandbox->tasks.is_short_of_memory = memory_budget_pressure(sandbox) >= PRESSURE_SLOW;
    if (sandbox->tasks.is_short_of_memory)
        task_group_throttle(&sandbox->tasks);
}

enum reason memory_budget_reason(const struct sandbox *sandbox, struct arena *arena,
                                 const char **detail)
{
    const struct proxy_shared *shared = sandbox->worker->shared;
    bool is_own_limit = left_in_process(shared) >= configured_limit(sandbox);
    size_t limit = is_own_limit ? configured_limit(sandbox) : shared->max_memory;
    const char *size = limit % MIB ? units_format_size(limit, arena_new(arena, SIZE_TEXT))
                                   : arena_format(arena, "%zu MiB", limit / MIB);

    *detail = arena_format(arena, "%s is %s, and refusals begin at three quarters of %s",
                           is_own_limit ? "limits.memory" : "the memory budget for all", size,
                           is_own_limit ? "that" : "a sandbox's share");
    return is_own_limit ? REASON_LIMIT : REASON_MEMORY_SHARE;
}
