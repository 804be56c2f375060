#include "base/quantity.h"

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

static const struct unit TIMES[] = {{"ms", 1},       {"s", 1000},      {"m", 60000}, {"h", 3600000},
                                    {"d", 86400000}, {"w", 604800000}, {NULL}};

bool quantity_parse_time(struct span text, uint64_t *milliseconds)
{
    return parse(text, TIMES, MAX_TIME, milliseconds);
}

bool quantity_parse_age(struct span text, uint64_t *milliseconds)
{
    return parse(text, TIMES, INT64_MAX / 2, milliseconds);
}

bool quantity_parse_size(struct span text, uint64_t *bytes)
{
    static const struct unit units[] = {
        {"", 1},
        {"B", 1},
        {"kB", 1000},
        {"MB", 1000000},
        {"GB", 1000000000},
        {"TB", 1000000000000},
        {"KiB", 1U << 10},
        {"MiB", 1U << 20},
        {"GiB", 1U << 30},
        {"TiB", 1ULL << 40},
        {NULL},
    };

    return parse(text, units, INT64_MAX, bytes);
}

const char *quantity_format_size(uint64_t bytes, char text[SIZE_TEXT])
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
