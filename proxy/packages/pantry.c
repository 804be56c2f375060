#include "proxy/packages/pantry.h"

#include <stdlib.h>
#include <string.h>

struct stored {
    struct catalog *catalog; /* may be NULL while it is being fetched */
    int64_t when;
    size_t fetchers;
    LIST_HEAD(, waiter) waiters;
    TAILQ_ENTRY(stored) link;
    char url[];
};

struct pantry *pantry_new(void)
{
    struct pantry *pantry = memory_new(sizeof(*pantry));

    TAILQ_INIT(&pantry->stored);
    return pantry_hold(pantry);
}

struct pantry *pantry_hold(struct pantry *pantry)
{
    pantry->holders++;
    return pantry;
}

static void empty(struct pantry *pantry, struct stored *stored)
{
    pantry->kept -= catalog_memory(stored->catalog);
    catalog_free(stored->catalog);
    stored->catalog = NULL;
}

static void forget(struct pantry *pantry, struct stored *stored)
{
    empty(pantry, stored);
    table_remove(&pantry->by_url, span_of(stored->url));
    TAILQ_REMOVE(&pantry->stored, stored, link);
    free(stored);
}

/* `newest` stays, however large. It may be NULL. */
static void shrink(struct pantry *pantry, size_t most, const struct stored *newest)
{
    for (struct stored *stored = TAILQ_FIRST(&pantry->stored), *next; stored && pantry->kept > most;
         stored = next) {
        next = TAILQ_NEXT(stored, link);
        if (!stored->fetchers && stored != newest)
            forget(pantry, stored);
    }
}

void pantry_give_back(struct pantry *pantry, size_t bytes, bool newest_too)
{
    shrink(pantry, bytes < pantry->kept ? pantry->kept - bytes : 0,
           newest_too ? NULL : TAILQ_LAST(&pantry->stored, stored_list));
}

void pantry_release(struct pantry *pantry)
{
    if (!pantry || --pantry->holders)
        return;
    shrink(pantry, 0, NULL);
    table_free(&pantry->by_url, NULL);
    free(pantry);
}

const struct catalog *pantry_find(const struct pantry *pantry, const char *url, int64_t *when)
{
    const struct stored *stored = table_get(&pantry->by_url, span_of(url));

    *when = stored ? stored->when : 0;
    return stored ? stored->catalog : NULL;
}

bool pantry_wait(struct pantry *pantry, const char *url, struct waiter *waiter, struct task *task)
{
    struct stored *stored = table_get(&pantry->by_url, span_of(url));

    waiter_cancel(waiter);
    if (!stored || !stored->fetchers)
        return false;
    waiter->task = task;
    LIST_INSERT_HEAD(&stored->waiters, waiter, link);
    return true;
}

void waiter_cancel(struct waiter *waiter)
{
    if (waiter->task)
        LIST_REMOVE(waiter, link);
    waiter->task = NULL;
}

void pantry_begin(struct pantry *pantry, const char *url)
{
    struct stored *stored = table_get(&pantry->by_url, span_of(url));

    if (!stored) {
        stored = memory_new(sizeof(*stored) + strlen(url) + 1);
        memcpy(stored->url, url, strlen(url) + 1);
        table_put(&pantry->by_url, span_of(url), stored);
        TAILQ_INSERT_TAIL(&pantry->stored, stored, link);
    }
    stored->fetchers++;
}

void pantry_end(struct pantry *pantry, const char *url, struct catalog *catalog, int64_t when)
{
    struct stored *stored = table_get(&pantry->by_url, span_of(url));

    stored->fetchers--;
    for (struct waiter *waiter; (waiter = LIST_FIRST(&stored->waiters));) {
        task_wake(waiter->task);
        waiter_cancel(waiter);
    }
    if (catalog) {
        empty(pantry, stored);
        stored->catalog = catalog;
        stored->when = when;
        pantry->kept += catalog_memory(catalog);
        TAILQ_REMOVE(&pantry->stored, stored, link);
        TAILQ_INSERT_TAIL(&pantry->stored, stored, link);
        shrink(pantry, PANTRY_MAX_KEPT, stored);
    } else if (!stored->catalog && !stored->fetchers) {
        forget(pantry, stored);
    }
}
