/* A table with a limited number of rows, for grouping log records by a key. */
#pragma once

#include "base/memory.h"
#include "base/table.h"

struct group_table {
    size_t row_size, limit;

    struct arena arena; /* holds the rows and their texts */
    struct table by_key;
    void **rows; /* in order of creation, until sorted */
    size_t count;
    uint64_t overflow_count; /* lookups that failed because the table was full */
};

/* Finds the key's row, or creates a zeroed one and sets `is_new`. NULL if the table is full. */
void *group_table_row(struct group_table *groups, struct span key, bool *is_new);
/* Returns a copy in the table's arena, truncated to a readable length. */
const char *group_table_text(struct group_table *groups, struct span text);
void group_table_sort(struct group_table *groups, int (*compare)(const void *a, const void *b));
void group_table_free(struct group_table *groups);

/* A comparison for sorting in descending order. */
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
