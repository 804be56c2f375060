/*
 * An allocator for small objects that outlive the connection that they were made for.
 *
 * With malloc(), each such object would lie among short-lived buffers, and keep its page from being
 * returned to the kernel after a peak. This allocator packs them together. Freed memory is only
 * reused for objects of the same size class, so the caller must limit their number. The functions
 * are thread-safe.
 */
#pragma once

#include <stddef.h>

/* Returns zeroed memory. */
void *slab_new(size_t size) __attribute__((malloc, returns_nonnull));
/* As with realloc() and free(), `memory` may be NULL. */
void *slab_resize(void *memory, size_t size) __attribute__((returns_nonnull));
void slab_free(void *memory);
