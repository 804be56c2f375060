#include "proxy/dns/synthetic.h"

#include <stdio.h>
#include <string.h>

#include "base/sandbox_fd.h"

struct named {
    const char *name;
};

static size_t capacity(const struct synthetic_map *names)
{
    size_t usable = ((size_t)1 << (32 - names->pool.bits)) - POOL_FIRST_NAME - 1;

    return usable < SYNTHETIC_MAX_NAMES ? usable : SYNTHETIC_MAX_NAMES;
}

size_t synthetic_map_memory(const struct synthetic_map *names)
{
    return arena_memory(&names->arena) + table_memory(&names->by_name);
}

bool synthetic_map_has(const struct synthetic_map *names, const struct host *host)
{
    return table_get(&names->by_name, span_of(host->name));
}

bool synthetic_map_assign(struct synthetic_map *names, const struct host *host,
                          struct address *address)
{
    struct address *known = table_get(&names->by_name, span_of(host->name));

    if (!known) {
        if (names->count == capacity(names) ||
            (names->keep && !names->keep(names->context, host->name)))
            return false;
        known = arena_new(&names->arena, sizeof(*known));
        *known = range_address(&names->pool, POOL_FIRST_NAME + (uint32_t)names->count);
        table_put(&names->by_name, span_of(host->name), known);
        ARENA_PUSH(&names->arena, names->in_order, names->count)->name =
            arena_text(&names->arena, host->name);
    }
    *address = *known;
    return true;
}

bool synthetic_map_find(const struct synthetic_map *names, const struct address *address,
                        struct host *host)
{
    host_from_address(host, address);
    if (!range_contains(&names->pool, address))
        return true;
    uint32_t offset = range_offset(&names->pool, address);
    if (offset < POOL_FIRST_NAME || offset - POOL_FIRST_NAME >= names->count)
        return false;
    *host = (struct host){0};
    snprintf(host->name, sizeof(host->name), "%s", names->in_order[offset - POOL_FIRST_NAME].name);
    return true;
}

void synthetic_map_free(struct synthetic_map *names)
{
    table_free(&names->by_name, NULL);
    arena_free(&names->arena);
}
