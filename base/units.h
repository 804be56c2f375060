/* Whole numbers above 0 with a unit. */
#pragma once

#include "base/span.h"

enum {
    MAX_TIME = 7 * 24 * 3600 * 1000,
    SIZE_TEXT = 24
};
#define EXPECTED_TIME "expected a time from 1ms to 7d, such as 500ms, 30s, 10m or 2h"

bool units_parse_time(struct span text, uint64_t *milliseconds);
/* The same, of any length. */
bool units_parse_age(struct span text, uint64_t *milliseconds);
bool units_parse_size(struct span text, uint64_t *bytes);
/* For a person: "12 B", "3.4 MB". */
const char *units_format_size(uint64_t bytes, char text[SIZE_TEXT]);
