/* Rows by key, up to a limit, for counting what a log holds. */
#pragma once

#include "base/memory.h"
#include "base/table.h"

struct group_table {
    size_t row_size, limit;

    struct arena arena; /* for the rows' texts too */
    struct table by_key;
    void **rows; /* in the order of their making, until they are sorted */
    size_t count;
    uint64_t overflow_count; /* how often there was no room */
};

/* A new row is zeroed, and sets `is_new`. NULL if there is no room for it. */
void *group_table_row(struct group_table *groups, struct span key, bool *is_new);
/* A copy, cut to a length that a person would read. */
const char *group_table_text(struct group_table *groups, struct span text);
void group_table_sort(struct group_table *groups, int (*compare)(const void *a, const void *b));
void group_table_free(struct group_table *groups);

/* For comparisons: the larger number goes first. */
static inline int larger_first(uint64_t a, uint64_t b)
{
    return a > b ? -1 : a < b;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): `type` is a type, and `row` a new variable */
#define GROUP_TABLE_FOREACH(type, row, groups)                                                 \
    for (size_t row##_index = 0, row##_once = 1; row##_once; row##_once = 0)                   \
        for (type * row; row##_index < (groups)->count && (row = (groups)->rows[row##_index]); \
             row##_index++)
/* NOLINTEND(bugprone-macro-parentheses) */
