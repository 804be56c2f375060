/* Allocation that cannot fail, and arenas. Running out of memory aborts, which closes the gate. */
#pragma once

#include "base/span.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

#ifndef __has_feature
#define __has_feature(name) 0
#endif
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#define MEMORY_IS_SANITIZED 1
#else
#define MEMORY_IS_SANITIZED 0
#endif

/* Zeroed memory. */
void *memory_new(size_t size) __attribute__((malloc, returns_nonnull));
void *memory_resize(void *memory, size_t count, size_t size) __attribute__((returns_nonnull));

/* Memory that is freed all at once. A zeroed arena is empty and ready. */
struct arena {
    struct arena_block *blocks;
};

/* Zeroed memory. */
void *arena_new(struct arena *arena, size_t size) __attribute__((returns_nonnull));
/* A copy with a NUL after it. */
char *arena_copy(struct arena *arena, const void *data, size_t length);
char *arena_text(struct arena *arena, const char *text);
char *arena_span(struct arena *arena, struct span span);
char *arena_format(struct arena *arena, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* Returns an array of `count` items with room for one more. Start with NULL and 0. */
void *arena_grow(struct arena *arena, void *items, size_t count, size_t size);
/* The bytes that it has allocated. */
size_t arena_memory(const struct arena *arena);
void arena_free(struct arena *arena);

/* Appends a zeroed item to an array in an arena, and gives its address. */
#define ARENA_PUSH(arena, items, count) \
    ((items) = arena_grow(arena, items, count, sizeof(*(items))), &(items)[(count)++])
