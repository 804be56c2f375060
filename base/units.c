#include "base/units.h"

#include <stdio.h>

#include "base/memory.h"

struct unit {
    const char *name;
    uint64_t size;
};

/* The units end with a NULL name. */
static bool parse(struct span text, const struct unit *units, uint64_t limit, uint64_t *quantity)
{
    size_t digits = 0;
    uint64_t number;

    while (digits < text.length && ascii_is_digit(text.data[digits]))
        digits++;
    for (const struct unit *unit = units; unit->name; unit++) {
        if (span_is_nocase(span_trim(span_after(text, digits)), unit->name) &&
            span_to_number(span_first(text, digits), limit / unit->size, &number) && number) {
            *quantity = number * unit->size;
            return true;
        }
    }
    return false;
}

static const struct unit TIMES[] = {{.name = "ms", .size = 1},
                                    {.name = "s", .size = 1000},
                                    {.name = "m", .size = 60000},
                                    {.name = "h", .size = 3600000},
                                    {.name = "d", .size = 86400000},
                                    {.name = "w", .size = 604800000},
                                    {.name = NULL}};

bool units_parse_time(struct span text, uint64_t *milliseconds)
{
    return parse(text, TIMES, MAX_TIME, milliseconds);
}

bool units_parse_age(struct span text, uint64_t *milliseconds)
{
    return parse(text, TIMES, INT64_MAX / 2, milliseconds);
}

bool units_parse_size(struct span text, uint64_t *bytes)
{
    static const struct unit units[] = {
        {.name = "", .size = 1},
        {.name = "B", .size = 1},
        {.name = "kB", .size = 1000},
        {.name = "MB", .size = 1000000},
        {.name = "GB", .size = 1000000000},
        {.name = "TB", .size = 1000000000000},
        {.name = "KiB", .size = 1U << 10},
        {.name = "MiB", .size = 1U << 20},
        {.name = "GiB", .size = 1U << 30},
        {.name = "TiB", .size = 1ULL << 40},
        {.name = NULL},
    };

    return parse(text, units, INT64_MAX, bytes);
}

const char *units_format_size(uint64_t bytes, char text[SIZE_TEXT])
{
    static const char *const units[] = {"kB", "MB", "GB", "TB"};
    double size = (double)bytes / 1000;
    size_t unit = 0;

    for (; size >= 1000 && unit + 1 < COUNT(units); unit++)
        size /= 1000;
    if (bytes < 1000)
        snprintf(text, SIZE_TEXT, "%u B", (unsigned)bytes);
    else
        snprintf(text, SIZE_TEXT, "%.1f %s", size, units[unit]);
    return text;
}
