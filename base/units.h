/* Durations and sizes, written as a positive integer with a unit. */
#pragma once

#include "base/span.h"

enum {
    MAX_TIME = 7 * 24 * 3600 * 1000,
    SIZE_TEXT = 24
};
#define EXPECTED_TIME "expected a time from 1ms to 7d, such as 500ms, 30s, 10m or 2h"

bool units_parse_time(struct span text, uint64_t *milliseconds);
/* Like units_parse_time(), but not limited to MAX_TIME. */
bool units_parse_age(struct span text, uint64_t *milliseconds);
bool units_parse_size(struct span text, uint64_t *bytes);
/* Formats a size for people to read: "12 B", "3.4 MB". */
const char *units_format_size(uint64_t bytes, char text[SIZE_TEXT]);
