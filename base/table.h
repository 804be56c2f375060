/* A hash table from byte strings to pointers. A zeroed table is empty and ready. It copies keys. */
#pragma once

#include "base/span.h"

struct table {
    struct table_slot *slots;
    size_t slot_count, count, key_bytes;
    uint64_t seed;  /* random, because peers choose keys */
    bool uses_slab; /* allocate keys with base/slab.h; set this while the table is empty */
};

/* NULL if the key is absent. */
void *table_get(const struct table *table, struct span key);
/* The key must be absent, and the value not NULL. */
void table_put(struct table *table, struct span key, void *value);
void table_remove(struct table *table, struct span key);
/* Returns the number of bytes that the table has allocated. */
size_t table_memory(const struct table *table);
/* Empties the table. `free_value` may be NULL. */
void table_free(struct table *table, void (*free_value)(void *));
