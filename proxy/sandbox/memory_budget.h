/*
 * The memory budget. All that a peer makes the proxy hold is charged to its sandbox.
 *
 * Nothing is charged by the allocator. Each connection measures what it holds after each run of its
 * task, by the `..._memory()` functions of its parts, and so no charge can outlive its owner.
 *
 * A sandbox's limit is `limits.memory`, or what is left of the process's budget if that is less.
 * So the heaviest sandboxes reach their limits first, and there is always room for a light one.
 */
#pragma once

#include "base/memory.h"
#include "base/reason.h"

enum {
    MEMORY_BUDGET_DEFAULT_LIMIT = 128 * 1024 * 1024
};

/* How much of its limit a sandbox uses, and what is then done. Each level adds to the last. */
enum pressure {
    PRESSURE_NONE,
    PRESSURE_SLOW,   /* over 1/2: less time, small reads, one index at a time, no caches */
    PRESSURE_REFUSE, /* over 3/4: new requests are refused */
    PRESSURE_CLOSE,  /* over all of it: the largest connections are refused and closed */
    PRESSURE_RESET,  /* over 9/8: a connection that grows is reset at once */
};

struct sandbox;

/* Changes one of the sandbox's charges, whose present size is in `*charged`, to `bytes`. */
void memory_budget_charge(struct sandbox *sandbox, size_t *charged, size_t bytes);
size_t memory_budget_limit(const struct sandbox *sandbox);
enum pressure memory_budget_pressure(const struct sandbox *sandbox);
/* For a refusal: which limit the sandbox has reached. The detail is in the arena. */
enum reason memory_budget_reason(const struct sandbox *sandbox, struct arena *arena,
                                 const char **detail);
