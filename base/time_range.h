/* Times as people type them: 2h, yesterday, tuesday 14:00, 2026-12-22, or RFC 3339. */
#pragma once

#include "base/span.h"

#define EXPECTED_TIME_RANGE                                                        \
    "expected a time such as 2h, today, yesterday, tuesday, 14:30, 2026-12-22 or " \
    "2026-12-22T14:30Z"

/* In milliseconds since 1970. A day ends where the next begins, and a moment where it begins. */
struct time_range {
    int64_t first, end;
};

/* Without an offset, it is local time. A weekday is the last such day, which may be today. */
bool time_range_parse(struct span text, int64_t now, struct time_range *time_range);
