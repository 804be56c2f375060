/* How much memory this process may use. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Returns the lowest of physical memory, the cgroup limits, RLIMIT_DATA and RLIMIT_AS. */
size_t memory_limit_find(void);
/* Whether RLIMIT_DATA or RLIMIT_AS is set. They count mapped memory, even if it is unused. */
bool memory_limit_counts_mappings(void);
