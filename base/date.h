/* Converts between RFC 3339 timestamps and milliseconds since 1970. */
#pragma once

#include "base/span.h"

enum {
    DATE_TEXT = sizeof("2000-01-01T00:00:00Z") + 8
};

/*
 * Parses a date with an optional time. A text without a UTC offset is taken as local time if
 * `is_local`, and otherwise as UTC.
 */
bool date_parse(struct span text, bool is_local, int64_t *milliseconds);
/* Formats in UTC, in whole seconds. */
const char *date_format(int64_t milliseconds, char text[DATE_TEXT]);
