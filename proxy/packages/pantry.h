/*
 * The catalogs that one sandbox has read, by their URLs, so that no file needs a look of its own.
 */
#pragma once

#include "proxy/io/loop.h"
#include "rules/packages/catalog.h"

enum {
    PANTRY_MAX_KEPT = 32 * 1024 * 1024 /* beyond this, the oldest catalogs go */
};

/* A task's place among those that wait for a catalog. A zeroed one waits for nothing. */
struct waiter {
    struct task *task;
    LIST_ENTRY(waiter) link;
};

struct pantry {
    size_t holders;
    struct table by_url;
    TAILQ_HEAD(stored_list, stored) stored; /* oldest first */
    size_t kept;
    const void *first_reader; /* who goes on reading while memory is short; or NULL */
};

struct pantry *pantry_new(void);
struct pantry *pantry_hold(struct pantry *pantry);
/* NULL is fine. */
void pantry_release(struct pantry *pantry);
/* Frees the oldest catalogs, for about this many bytes. */
void pantry_give_back(struct pantry *pantry, size_t bytes, bool newest_too);

/*
 * Valid until the pantry is next changed; NULL if there is none. `*when` is when it was asked for.
 */
const struct catalog *pantry_find(const struct pantry *pantry, const char *url, int64_t *when);
/* False if nobody is fetching it. Otherwise the task is woken when that ends. */
bool pantry_wait(struct pantry *pantry, const char *url, struct waiter *waiter, struct task *task);
void waiter_cancel(struct waiter *waiter);

void pantry_begin(struct pantry *pantry, const char *url);
/* Ends that. Takes over the catalog, which is NULL if there is none after all. */
void pantry_end(struct pantry *pantry, const char *url, struct catalog *catalog, int64_t when);
