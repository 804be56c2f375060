/* A sandbox's synthetic addresses. An address keeps its name for as long as the sandbox lives. */
#pragma once

#include "base/memory.h"
#include "base/table.h"
#include "rules/host.h"

enum {
    NAMES_MAX = 65536
};

/* Ready once `pool` is set and the rest is zero. */
struct names {
    struct range pool;
    struct arena arena;
    struct table by_name;
    struct named *in_order;
    size_t count;

    /* If set, it must have taken a new name before the sandbox is told its address. */
    bool (*keep)(void *context, const char *name);
    void *context;
};

size_t names_memory(const struct names *names);
bool names_has(const struct names *names, const struct host *host);
/* False if the name is new and there is no address left for it, or it cannot be kept. */
bool names_assign(struct names *names, const struct host *host, struct address *address);
/*
 * What a sandbox means by an address: the name it was given for, or outside the pool the address
 * itself. False, with `host` set to the address, if it is in the pool but was never given.
 */
bool names_find(const struct names *names, const struct address *address, struct host *host);
void names_free(struct names *names);
