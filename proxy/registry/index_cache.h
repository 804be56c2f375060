/* The indexes that one sandbox has read, by URL, so that a file needs no fetch of its index. */
#pragma once

#include "proxy/io/loop.h"
#include "proxy/sandbox/backend_cache.h"
#include "rules/packages/index.h"

enum {
    INDEX_CACHE_MAX_BYTES = 32 * 1024 * 1024 /* beyond this, the oldest indexes are evicted */
};

/* A task's place among those that wait for an index. A zeroed one waits for nothing. */
struct waiter {
    struct task *task;
    LIST_ENTRY(waiter) link;
};

struct index_cache {
    struct backend_cache base; /* must be first */
    size_t ref_count;
    struct table by_url;
    TAILQ_HEAD(entry_list, index_cache_entry) entries; /* oldest first */
    const void *first_reader; /* the one reader that goes on while memory is short; or NULL */
};

/* Takes a reference to the cache in a sandbox's `slot`, making it if there is none yet. */
struct index_cache *index_cache_ref(struct backend_cache **slot);
/* NULL is fine. */
void index_cache_unref(struct index_cache *index_cache);

/*
 * Returns the index, or NULL. It is valid until the cache next changes. `*when` gets the time at
 * which it was requested.
 */
const struct package_index *index_cache_find(const struct index_cache *index_cache, const char *url,
                                             int64_t *when);
/*
 * Returns false if nobody is fetching that index. Otherwise the task is woken when the fetch ends.
 */
bool index_cache_wait(struct index_cache *index_cache, const char *url, struct waiter *waiter,
                      struct task *task);
void waiter_cancel(struct waiter *waiter);

void index_cache_begin(struct index_cache *index_cache, const char *url);
/* Ends a fetch that index_cache_begin() announced. Takes over the index, which may be NULL. */
void index_cache_end(struct index_cache *index_cache, const char *url, struct package_index *index,
                     int64_t when);
