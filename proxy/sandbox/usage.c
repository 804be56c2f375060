#include "proxy/sandbox/usage.h"

#include <stdlib.h>

#include "base/memory.h"

enum {
    SECOND = 1000000
};

struct usage *usage_table_ref(struct usage_table *usage_table, const char *name)
{
    pthread_mutex_lock(&usage_table->lock);
    struct usage *usage = table_get(&usage_table->by_name, span_of(name));
    if (!usage) {
        usage = memory_new(sizeof(*usage));
        table_put(&usage_table->by_name, span_of(name), usage);
    }
    usage->ref_count++;
    pthread_mutex_unlock(&usage_table->lock);
    return usage;
}

void usage_table_unref(struct usage_table *usage_table, const char *name, bool remember)
{
    pthread_mutex_lock(&usage_table->lock);
    struct usage *usage = table_get(&usage_table->by_name, span_of(name));
    if (!--usage->ref_count && (!remember || usage_table->by_name.count > USAGE_TABLE_MAX_IDLE)) {
        table_remove(&usage_table->by_name, span_of(name));
        free(usage);
    }
    pthread_mutex_unlock(&usage_table->lock);
}

void usage_table_free(struct usage_table *usage_table)
{
    table_free(&usage_table->by_name, free);
}

bool usage_take_request(struct usage *usage, uint64_t per_second, int64_t now)
{
    int64_t microseconds = now * 1000;
    int64_t until = usage->busy_until;

    while (per_second) {
        int64_t next = (until > microseconds ? until : microseconds) + SECOND / (int64_t)per_second;
        if (next > microseconds + SECOND)
            return false;
        if (atomic_compare_exchange_weak(&usage->busy_until, &until, next))
            break;
    }
    return true;
}

bool quota_take(struct quota *quota, uint64_t limit, uint64_t bytes)
{
    return !limit || !bytes || atomic_fetch_add(&quota->used, bytes) + bytes <= limit;
}

bool quota_has_room(const struct quota *quota, uint64_t limit, uint64_t bytes)
{
    return !limit || (bytes <= limit && quota->used <= limit - bytes);
}
