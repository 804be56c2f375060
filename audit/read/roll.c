#include "audit/read/roll.h"

#include <stdlib.h>

#include "base/sha256.h"

enum {
    MAX_KEY = 200,
    MAX_TEXT = 600
};

void *roll_row(struct roll *roll, struct span key, bool *is_new)
{
    char digest[SHA256_TEXT];

    if (key.length > MAX_KEY) {
        sha256_text(key, digest);
        key = span_of(digest);
    }
    void *row = table_get(&roll->by_key, key);
    *is_new = !row && roll->count < roll->limit;
    roll->turned_away += !row && !*is_new;
    if (!*is_new)
        return row;
    row = arena_new(&roll->arena, roll->row_size);
    table_put(&roll->by_key, key, row);
    return *ARENA_PUSH(&roll->arena, roll->rows, roll->count) = row;
}

const char *roll_text(struct roll *roll, struct span text)
{
    if (!text.length)
        return "";
    return arena_format(&roll->arena, "%.*s%s", SPAN_ARGS(span_first(text, MAX_TEXT)),
                        text.length > MAX_TEXT ? "..." : "");
}

struct order {
    int (*compare)(const void *a, const void *b);
};

static int compare_rows(const void *a, const void *b, void *order)
{
    return ((struct order *)order)->compare(*(void *const *)a, *(void *const *)b);
}

void roll_sort(struct roll *roll, int (*compare)(const void *a, const void *b))
{
    if (roll->count)
        qsort_r(roll->rows, roll->count, sizeof(void *), compare_rows,
                &(struct order){.compare = compare});
}

void roll_free(struct roll *roll)
{
    table_free(&roll->by_key, NULL);
    arena_free(&roll->arena);
}
