/* Furnishes a new network namespace: loopback, routes that lead only there, fence and doors. */
#pragma once

#include "base/door.h"
#include "base/memory.h"
#include "netns/fence.h"

struct network_plan {
    struct fence fence;
    uint16_t *host_ports;
    size_t host_port_count;
};

struct doors {
    struct door *items;
    size_t count;
};

/* Works on the caller's namespace. The caller owns the doors that were added, even on an error. */
bool network_build(const struct network_plan *plan, struct arena *arena, struct doors *doors,
                   struct error *error);
void doors_close(struct doors *doors);
