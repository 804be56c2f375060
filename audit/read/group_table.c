#include "audit/read/group_table.h"

#include <stdlib.h>

#include "base/sha256.h"

enum {
    MAX_KEY = 200,
    MAX_TEXT = 600
};

void *group_table_row(struct group_table *groups, struct span key, bool *is_new)
{
    char digest[SHA256_TEXT];

    if (key.length > MAX_KEY) {
        sha256_text(key, digest);
        key = span_of(digest);
    }
    void *row = table_get(&groups->by_key, key);
    *is_new = !row && groups->count < groups->limit;
    groups->overflow_count += !row && !*is_new;
    if (!*is_new)
        return row;
    row = arena_new(&groups->arena, groups->row_size);
    table_put(&groups->by_key, key, row);
    return *ARENA_PUSH(&groups->arena, groups->rows, groups->count) = row;
}

const char *group_table_text(struct group_table *groups, struct span text)
{
    if (!text.length)
        return "";
    return arena_format(&groups->arena, "%.*s%s", SPAN_ARGS(span_first(text, MAX_TEXT)),
                        text.length > MAX_TEXT ? "..." : "");
}

struct row_order {
    int (*compare)(const void *a, const void *b);
};

static int compare_rows(const void *a, const void *b, void *order)
{
    return ((struct row_order *)order)->compare(*(void *const *)a, *(void *const *)b);
}

void group_table_sort(struct group_table *groups, int (*compare)(const void *a, const void *b))
{
    if (groups->count)
        qsort_r(groups->rows, groups->count, sizeof(void *), compare_rows,
                &(struct row_order){.compare = compare});
}

void group_table_free(struct group_table *groups)
{
    table_free(&groups->by_key, NULL);
    arena_free(&groups->arena);
}
