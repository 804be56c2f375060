#include "base/table.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/system.h"

enum {
    FIRST_BUCKETS = 16
};

struct table_entry {
    struct table_entry *next;
    void *value;
    size_t length;
    char key[];
};

static struct span key_of(const struct table_entry *entry)
{
    return (struct span){entry->key, entry->length};
}

/* The link that points to the key's entry, or the empty link where it would go. */
static struct table_entry **find(const struct table *table, struct span key)
{
    uint64_t hash = table->seed;

    for (size_t i = 0; i < key.length; i++) {
        hash = (hash ^ (uint8_t)key.data[i]) * 0x9e3779b97f4a7c15;
        hash ^= hash >> 32;
    }
    struct table_entry **link = &table->buckets[hash & (table->bucket_count - 1)];
    while (*link && !span_same(key_of(*link), key))
        link = &(*link)->next;
    return link;
}

static void grow(struct table *table)
{
    struct table old = *table;

    table->bucket_count = old.bucket_count ? old.bucket_count * 2 : FIRST_BUCKETS;
    table->buckets = memory_new(table->bucket_count * sizeof(struct table_entry *));
    system_random(&table->seed, sizeof(table->seed));
    for (size_t i = 0; i < old.bucket_count; i++) {
        while (old.buckets[i]) {
            struct table_entry *entry = old.buckets[i];
            old.buckets[i] = entry->next;
            entry->next = NULL;
            *find(table, key_of(entry)) = entry;
        }
    }
    free(old.buckets);
}

void *table_get(const struct table *table, struct span key)
{
    struct table_entry *entry = table->count ? *find(table, key) : NULL;

    return entry ? entry->value : NULL;
}

void table_put(struct table *table, struct span key, void *value)
{
    struct table_entry *entry = memory_new(sizeof(*entry) + key.length);

    if (table->count == table->bucket_count)
        grow(table);
    entry->value = value;
    entry->length = key.length;
    if (key.length)
        memcpy(entry->key, key.data, key.length);
    *find(table, key) = entry;
    table->count++;
}

void table_remove(struct table *table, struct span key)
{
    struct table_entry **link = table->count ? find(table, key) : NULL;
    struct table_entry *entry = link ? *link : NULL;

    if (!entry)
        return;
    *link = entry->next;
    table->count--;
    free(entry);
}

void table_free(struct table *table, void (*free_value)(void *))
{
    for (size_t i = 0; i < table->bucket_count; i++) {
        while (table->buckets[i]) {
            struct table_entry *entry = table->buckets[i];
            table->buckets[i] = entry->next;
            if (free_value)
                free_value(entry->value);
            free(entry);
        }
    }
    free(table->buckets);
    *table = (struct table){0};
}
