#include "audit/read/timeline.h"

#include <time.h>

#include "base/memory.h"

/* Each step is a multiple of the one before, so that merging never splits a slot. */
static int64_t next_step(int64_t step)
{
    static const int64_t seconds[] = {1,    5,    10,    30,    60,    300,   600,
                                      1800, 3600, 10800, 21600, 43200, 86400, 604800};

    for (size_t i = 0; i < COUNT(seconds); i++)
        if (seconds[i] * 1000 > step)
            return seconds[i] * 1000;
    return step * 2;
}

static int64_t round_down(const struct timeline *timeline, int64_t time)
{
    int64_t step = timeline->step;

    return time - ((time + timeline->zone) % step + step) % step;
}

/* Widens and moves the slots until they cover the times from `first` to `last`. */
static void stretch(struct timeline *timeline, int64_t first, int64_t last)
{
    struct timeline old = *timeline;

    *timeline = (struct timeline){.step = old.step, .zone = old.zone};
    while ((last - round_down(timeline, first)) / timeline->step >= TIMELINE_SLOTS)
        timeline->step = next_step(timeline->step);
    timeline->start = round_down(timeline, first);
    timeline->count = (size_t)((last - timeline->start) / timeline->step) + 1;
    for (size_t i = 0; i < old.count; i++) {
        int64_t time = old.start + (int64_t)i * old.step;
        struct slot *slot = &timeline->slots[(time - timeline->start) / timeline->step];
        for (size_t verdict = 0; verdict < COUNT(slot->verdicts); verdict++)
            slot->verdicts[verdict] += old.slots[i].verdicts[verdict];
        slot->bytes += old.slots[i].bytes;
    }
}

struct slot *timeline_slot(struct timeline *timeline, int64_t time)
{
    int64_t end = timeline->start + (int64_t)timeline->count * timeline->step;
    struct tm parts = {0};

    if (!timeline->count) {
        localtime_r(&(time_t){time / 1000}, &parts);
        *timeline = (struct timeline){.step = next_step(0), .zone = parts.tm_gmtoff * 1000};
        stretch(timeline, time, time);
    } else if (time < timeline->start) {
        stretch(timeline, time, end - 1);
    } else if (time >= end) {
        stretch(timeline, timeline->start, time);
    }
    return &timeline->slots[(time - timeline->start) / timeline->step];
}
