/* How much memory this process may use. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* The least of the machine's memory, its control groups' limits and its resource limits. */
size_t memory_limit_find(void);
/* Whether a resource limit counts the address space that it has mapped, used or not. */
bool memory_limit_counts_mappings(void);
