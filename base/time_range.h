/* Times as people type them: 2h, yesterday, tuesday 14:00, 2026-12-22, or RFC 3339. */
#pragma once

#include "base/span.h"

#define EXPECTED_TIME_RANGE                                                        \
    "expected a time such as 2h, today, yesterday, tuesday, 14:30, 2026-12-22 or " \
    "2026-12-22T14:30Z"

/*
 * Milliseconds since 1970. A day's `end` is the start of the next day. For an instant, `end` equals
 * `first`.
 */
struct time_range {
    int64_t first, end;
};

/* A time without a UTC offset is local. A weekday means the latest such day, which may be today. */
bool time_range_parse(struct span text, int64_t now, struct time_range *time_range);
