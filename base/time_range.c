#include "base/time_range.h"

#include <stdio.h>
#include <time.h>

#include "base/date.h"
#include "base/memory.h"
#include "base/units.h"

static bool take_word(struct span *text, const char *word)
{
    struct span rest = *text, first;

    span_cut(&rest, ' ', &first);
    if (span_is_nocase(first, word))
        *text = span_trim(rest);
    return span_is_nocase(first, word);
}

/* Parses "90m", "2h" or "3 days ago". */
static bool parse_age(struct span text, uint64_t *age)
{
    static const char *const units[] = {"second", "sec", "minute", "min", "hour", "day", "week"};
    char abbreviated[32];
    size_t digits = 0;

    text.length -= span_ends(text, " ago") ? sizeof(" ago") - 1 : 0;
    while (digits < text.length && ascii_is_digit(text.data[digits]))
        digits++;
    struct span unit = span_trim(span_after(text, digits));
    unit.length -= span_ends(unit, "s");
    for (size_t i = 0; i < COUNT(units) && digits < sizeof(abbreviated) - 2; i++) {
        snprintf(abbreviated, sizeof(abbreviated), "%.*s%c", (int)digits, text.data, units[i][0]);
        if (span_is_nocase(unit, units[i]))
            return units_parse_age(span_of(abbreviated), age);
    }
    return units_parse_age(text, age);
}

/* Consumes an optional day, such as "yesterday" or "last tue", and moves `day` from today to it. */
static bool take_day(struct span *text, struct tm *day)
{
    static const char *const weekdays[] = {"sunday",   "monday", "tuesday", "wednesday",
                                           "thursday", "friday", "saturday"};
    bool is_last = take_word(text, "last");

    for (int i = 0; i < 7; i++) {
        if (!take_word(text, weekdays[i]) &&
            !take_word(text, (char[]){weekdays[i][0], weekdays[i][1], weekdays[i][2], '\0'}))
            continue;
        int back = (day->tm_wday - i + 7) % 7;
        day->tm_mday -= is_last && !back ? 7 : back;
        return true;
    }
    if (!is_last && take_word(text, "yesterday"))
        day->tm_mday--;
    else if (!is_last)
        take_word(text, "today");
    return !is_last;
}

static int64_t local_time(struct tm day, int days, uint64_t hour, uint64_t minute, uint64_t second)
{
    day = (struct tm){.tm_sec = (int)second,
                      .tm_min = (int)minute,
                      .tm_hour = (int)hour,
                      .tm_mday = day.tm_mday + days,
                      .tm_mon = day.tm_mon,
                      .tm_year = day.tm_year,
                      .tm_isdst = -1};
    return (int64_t)mktime(&day) * 1000;
}

/* `clock` is HH:MM[:SS], or empty for the whole day. */
static bool parse_clock(struct span clock, const struct tm *day, struct time_range *time_range)
{
    uint64_t hour = 0, minute = 0, second = 0;
    struct span hours, minutes;
    bool is_whole_day = !clock.length;

    if (!is_whole_day &&
        (!span_cut(&clock, ':', &hours) || !span_to_number(hours, 23, &hour) ||
         (span_cut(&clock, ':', &minutes) && !span_to_number(clock, 59, &second)) ||
         minutes.length != 2 || !span_to_number(minutes, 59, &minute)))
        return false;
    *time_range = (struct time_range){.first = local_time(*day, 0, hour, minute, second),
                                      .end = local_time(*day, is_whole_day, hour, minute, second)};
    return true;
}

static bool parse_date(struct span text, struct time_range *time_range)
{
    struct span date = span_first(text, sizeof("2000-01-01") - 1);
    char formatted[DATE_TEXT];
    int64_t midnight;
    struct tm day;

    /* date_parse() rolls 31 February over into March. Formatting the date again detects that. */
    if (!date_parse(date, false, &midnight) ||
        !span_same(span_first(span_of(date_format(midnight, formatted)), date.length), date) ||
        !gmtime_r(&(time_t){midnight / 1000}, &day))
        return false;
    if (date.length == text.length)
        return parse_clock((struct span){0}, &day, time_range);
    if (!date_parse(text, true, &time_range->first))
        return false;
    time_range->end = time_range->first;
    return true;
}

bool time_range_parse(struct span text, int64_t now, struct time_range *time_range)
{
    uint64_t age = 0;
    struct tm day;

    text = span_trim(text);
    if (span_is_nocase(text, "now") || parse_age(text, &age)) {
        *time_range = (struct time_range){.first = now - (int64_t)age, .end = now - (int64_t)age};
        return true;
    }
    return parse_date(text, time_range) ||
           (text.length && localtime_r(&(time_t){now / 1000}, &day) && take_day(&text, &day) &&
            parse_clock(text, &day, time_range));
}
