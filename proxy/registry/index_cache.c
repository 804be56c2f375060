#include "proxy/registry/index_cache.h"

#include <stdlib.h>
#include <string.h>

struct index_cache_entry {
    struct package_index *index; /* may be NULL while it is being fetched */
    int64_t when;
    size_t fetchers;
    LIST_HEAD(, waiter) waiters;
    TAILQ_ENTRY(index_cache_entry) link;
    char url[];
};

static void drop_index(struct index_cache *index_cache, struct index_cache_entry *entry)
{
    index_cache->base.memory -= package_index_memory(entry->index);
    package_index_free(entry->index);
    entry->index = NULL;
}

static void remove_entry(struct index_cache *index_cache, struct index_cache_entry *entry)
{
    drop_index(index_cache, entry);
    table_remove(&index_cache->by_url, span_of(entry->url));
    TAILQ_REMOVE(&index_cache->entries, entry, link);
    free(entry);
}

/* `newest` stays, however large. It may be NULL. */
static void shrink(struct index_cache *index_cache, size_t max_bytes,
                   const struct index_cache_entry *newest)
{
    for (struct index_cache_entry *entry = TAILQ_FIRST(&index_cache->entries), *next;
         entry && index_cache->base.memory > max_bytes; entry = next) {
        next = TAILQ_NEXT(entry, link);
        if (!entry->fetchers && entry != newest)
            remove_entry(index_cache, entry);
    }
}

static void evict(struct backend_cache *base, size_t bytes, bool is_urgent)
{
    struct index_cache *index_cache = (struct index_cache *)base;

    shrink(index_cache, bytes < base->memory ? base->memory - bytes : 0,
           is_urgent ? NULL : TAILQ_LAST(&index_cache->entries, entry_list));
}

static void unref(struct backend_cache *base)
{
    index_cache_unref((struct index_cache *)base);
}

struct index_cache *index_cache_ref(struct backend_cache **slot)
{
    struct index_cache *index_cache = (struct index_cache *)*slot;

    if (!index_cache) {
        index_cache = memory_new(sizeof(*index_cache));
        *index_cache =
            (struct index_cache){.base = {.evict = evict, .unref = unref}, .ref_count = 1};
        TAILQ_INIT(&index_cache->entries);
        *slot = &index_cache->base;
    }
    index_cache->ref_count++;
    return index_cache;
}

void index_cache_unref(struct index_cache *index_cache)
{
    if (!index_cache || --index_cache->ref_count)
        return;
    shrink(index_cache, 0, NULL);
    table_free(&index_cache->by_url, NULL);
    free(index_cache);
}

const struct package_index *index_cache_find(const struct index_cache *index_cache, const char *url,
                                             int64_t *when)
{
    const struct index_cache_entry *entry = table_get(&index_cache->by_url, span_of(url));

    *when = entry ? entry->when : 0;
    return entry ? entry->index : NULL;
}

bool index_cache_wait(struct index_cache *index_cache, const char *url, struct waiter *waiter,
                      struct task *task)
{
    struct index_cache_entry *entry = table_get(&index_cache->by_url, span_of(url));

    waiter_cancel(waiter);
    if (!entry || !entry->fetchers)
        return false;
    waiter->task = task;
    LIST_INSERT_HEAD(&entry->waiters, waiter, link);
    return true;
}

void waiter_cancel(struct waiter *waiter)
{
    if (waiter->task)
        LIST_REMOVE(waiter, link);
    waiter->task = NULL;
}

void index_cache_begin(struct index_cache *index_cache, const char *url)
{
    struct index_cache_entry *entry = table_get(&index_cache->by_url, span_of(url));

    if (!entry) {
        entry = memory_new(sizeof(*entry) + strlen(url) + 1);
        memcpy(entry->url, url, strlen(url) + 1);
        table_put(&index_cache->by_url, span_of(url), entry);
        TAILQ_INSERT_TAIL(&index_cache->entries, entry, link);
    }
    entry->fetchers++;
}

void index_cache_end(struct index_cache *index_cache, const char *url, struct package_index *index,
                     int64_t when)
{
    struct index_cache_entry *entry = table_get(&index_cache->by_url, span_of(url));

    entry->fetchers--;
    for (struct waiter *waiter; (waiter = LIST_FIRST(&entry->waiters));) {
        task_wake(waiter->task);
        waiter_cancel(waiter);
    }
    if (index) {
        drop_index(index_cache, entry);
        entry->index = index;
        entry->when = when;
        index_cache->base.memory += package_index_memory(index);
        TAILQ_REMOVE(&index_cache->entries, entry, link);
        TAILQ_INSERT_TAIL(&index_cache->entries, entry, link);
        shrink(index_cache, INDEX_CACHE_MAX_BYTES, entry);
    } else if (!entry->index && !entry->fetchers) {
        remove_entry(index_cache, entry);
    }
}
