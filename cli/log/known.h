/* The presets as they compile on this machine, where clients' configurations name registries. */
#pragma once

#include "rules/packages/stock.h"

struct known_preset {
    const char *name, *summary;
    struct policy *policy; /* has only this preset */
    bool is_registry;
};

struct known {
    struct arena arena;
    struct known_preset *presets;
    size_t count;
};

/* A preset whose client names no registry here is left out. */
void known_load(struct known *known);
void known_free(struct known *known);
