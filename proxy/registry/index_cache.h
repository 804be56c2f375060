/*
 * The indexes that one sandbox has read, by their URLs, so that no file needs a look of its own.
 */
#pragma once

#include "proxy/io/loop.h"
#include "proxy/sandbox/backend_cache.h"
#include "rules/packages/index.h"

enum {
    INDEX_CACHE_MAX_BYTES = 32 * 1024 * 1024 /* beyond this, the oldest indexes go */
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
    const void *first_reader; /* who goes on reading while memory is short; or NULL */
};

/* Takes a reference to the cache in a sandbox's `slot`, making it if there is none yet. */
struct index_cache *index_cache_ref(struct backend_cache **slot);
/* NULL is fine. */
void index_cache_unref(struct index_cache *index_cache);

/*
 * Valid until the index cache is next changed; NULL if there is none. `*when` is when it was asked
 * for.
 */
const struct package_index *index_cache_find(const struct index_cache *index_cache, const char *url,
                                             int64_t *when);
/* False if nobody is fetching it. Otherwise the task is woken when that ends. */
bool index_cache_wait(struct index_cache *index_cache, const char *url, struct waiter *waiter,
                      struct task *task);
void waiter_cancel(struct waiter *waiter);

void index_cache_begin(struct index_cache *index_cache, const char *url);
/* Ends that. Takes over the index, which is NULL if there is none after all. */
void index_cache_end(struct index_cache *index_cache, const char *url, struct package_index *index,
                     int64_t when);
