/* What a backend keeps for a sandbox between requests. It counts toward the sandbox's memory. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct backend_cache {
    size_t memory;
    /* Frees about this many bytes. Unless `is_urgent`, the newest entry is kept. */
    void (*evict)(struct backend_cache *cache, size_t bytes, bool is_urgent);
    void (*unref)(struct backend_cache *cache);
};
