/* A histogram over time. The number of slots is limited, so they widen as the time range grows. */
#pragma once

#include "audit/record.h"

enum {
    TIMELINE_SLOTS = 120
};

struct slot {
    uint64_t verdicts[VERDICT_WOULD_DENY + 1];
    uint64_t bytes;
};

/* A zeroed timeline is empty and ready. Slots begin at round local times. */
struct timeline {
    int64_t start, step; /* milliseconds */
    int64_t zone;        /* the local UTC offset, in milliseconds */
    struct slot slots[TIMELINE_SLOTS];
    size_t count;
};

/* `time` must not be before 1970. The slot is valid until the next call. */
struct slot *timeline_slot(struct timeline *timeline, int64_t time);
