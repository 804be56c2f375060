/* Times as RFC 3339 writes them, in milliseconds since 1970. */
#pragma once

#include "base/span.h"

enum {
    DATE_TEXT = sizeof("2000-01-01T00:00:00Z") + 8
};

/* A date, and perhaps a time. Without an offset it is in UTC, or with `is_local` in local time. */
bool date_parse(struct span text, bool is_local, int64_t *milliseconds);
/* In UTC, to the second. */
const char *date_format(int64_t milliseconds, char text[DATE_TEXT]);
