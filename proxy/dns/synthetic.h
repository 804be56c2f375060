/* A sandbox's synthetic addresses. An address keeps its name for as long as the sandbox lives. */
#pragma once

#include "base/memory.h"
#include "base/table.h"
#include "rules/host.h"

enum {
    SYNTHETIC_MAX_NAMES = 65536
};

/* Ready once `pool` is set and the rest is zero. */
struct synthetic_map {
    struct range pool;
    struct arena arena;
    struct table by_name;
    struct named *in_order;
    size_t count;

    /* Optional. Stores a new name, before the sandbox is told its address. */
    bool (*keep)(void *context, const char *name);
    void *context;
};

size_t synthetic_map_memory(const struct synthetic_map *names);
bool synthetic_map_has(const struct synthetic_map *names, const struct host *host);
/* False if the name is new and the pool is exhausted, or `keep` fails. */
bool synthetic_map_assign(struct synthetic_map *names, const struct host *host,
                          struct address *address);
/*
 * Finds the name that a synthetic address was given for. For any other address, `host` is the
 * address itself. Returns false if the address is in the pool but was never given out.
 */
bool synthetic_map_find(const struct synthetic_map *names, const struct address *address,
                        struct host *host);
void synthetic_map_free(struct synthetic_map *names);
