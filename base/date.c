#include "base/date.h"

#include <time.h>

static bool take_number(struct span *text, const char *separators, size_t digits, unsigned maximum,
                        int *number)
{
    size_t skip = separators ? 1 : 0;
    uint64_t value = 0;

    if (text->length < skip + digits || (skip && span_find(span_first(*text, 1), separators)) ||
        !span_to_number(span_first(span_after(*text, skip), digits), maximum, &value))
        return false;
    *text = span_after(*text, skip + digits);
    *number = (int)value;
    return true;
}

static int take_fraction(struct span *text)
{
    int milliseconds = 0;

    if (!span_starts(*text, "."))
        return 0;
    *text = span_after(*text, 1);
    for (int weight = 100; text->length && ascii_is_digit(text->data[0]); weight /= 10) {
        milliseconds += weight * (text->data[0] - '0');
        *text = span_after(*text, 1);
    }
    return milliseconds;
}

bool date_parse(struct span text, bool is_local, int64_t *milliseconds)
{
    struct tm parts = {.tm_isdst = -1};
    int fraction = 0, hours = 0, minutes = 0;

    if (!take_number(&text, NULL, 4, 9999, &parts.tm_year) ||
        !take_number(&text, "-", 2, 12, &parts.tm_mon) ||
        !take_number(&text, "-", 2, 31, &parts.tm_mday) || !parts.tm_mon || !parts.tm_mday)
        return false;
    if (take_number(&text, "Tt ", 2, 23, &parts.tm_hour)) {
        if (!take_number(&text, ":", 2, 59, &parts.tm_min))
            return false;
        if (take_number(&text, ":", 2, 60, &parts.tm_sec))
            fraction = take_fraction(&text);
    }
    int sign = span_starts(text, "-") ? -1 : 1;
    is_local &= !text.length;
    if (span_is_nocase(text, "Z"))
        text.length = 0;
    if (text.length && (!take_number(&text, "+-", 2, 23, &hours) ||
                        !take_number(&text, ":", 2, 59, &minutes) || text.length))
        return false;
    parts.tm_year -= 1900;
    parts.tm_mon--;
    *milliseconds = ((int64_t)(is_local ? mktime(&parts) : timegm(&parts)) -
                     sign * (hours * 60 + minutes) * 60) *
                        1000 +
                    fraction;
    return true;
}

const char *date_format(int64_t milliseconds, char text[DATE_TEXT])
{
    time_t seconds = (time_t)(milliseconds / 1000);
    struct tm parts;

    text[0] = '\0';
    if (gmtime_r(&seconds, &parts))
        strftime(text, DATE_TEXT, "%Y-%m-%dT%H:%M:%SZ", &parts);
    return text;
}
