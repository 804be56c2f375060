#include "proxy/meter.h"

#include <stdlib.h>

#include "base/memory.h"

enum {
    SECOND = 1000000
};

struct meter *meters_hold(struct meters *meters, const char *name)
{
    pthread_mutex_lock(&meters->lock);
    struct meter *meter = table_get(&meters->by_name, span_of(name));
    if (!meter) {
        meter = memory_new(sizeof(*meter));
        table_put(&meters->by_name, span_of(name), meter);
    }
    meter->holders++;
    pthread_mutex_unlock(&meters->lock);
    return meter;
}

void meters_release(struct meters *meters, const char *name, bool remember)
{
    pthread_mutex_lock(&meters->lock);
    struct meter *meter = table_get(&meters->by_name, span_of(name));
    if (!--meter->holders && (!remember || meters->by_name.count > METERS_MAX_IDLE)) {
        table_remove(&meters->by_name, span_of(name));
        free(meter);
    }
    pthread_mutex_unlock(&meters->lock);
}

void meters_free(struct meters *meters)
{
    table_free(&meters->by_name, free);
}

bool meter_take_request(struct meter *meter, uint64_t per_second, int64_t now)
{
    int64_t microseconds = now * 1000;
    int64_t until = meter->busy_until;

    while (per_second) {
        int64_t next = (until > microseconds ? until : microseconds) + SECOND / (int64_t)per_second;
        if (next > microseconds + SECOND)
            return false;
        if (atomic_compare_exchange_weak(&meter->busy_until, &until, next))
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
