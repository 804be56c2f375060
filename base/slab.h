/*
 * Memory for small things that outlive the connection that they were made for.
 *
 * From malloc(), each would lie among the buffers of that moment, and keep its page from going
 * back to the system after a peak. These lie side by side. What is freed is kept for the next
 * thing of its size, so the number of things must have a limit. Any thread may call these.
 */
#pragma once

#include <stddef.h>

/* Zeroed memory. */
void *slab_new(size_t size) __attribute__((malloc, returns_nonnull));
/* As with realloc() and free(), `memory` may be NULL. */
void *slab_resize(void *memory, size_t size) __attribute__((returns_nonnull));
void slab_free(void *memory);
