/* Named sets of rules, written as a user would write them. All of them allow only reading. */
#pragma once

#include "base/error.h"

struct preset {
    const char *name;
    const char *summary;
    const char *rules; /* a YAML list */
};

/* Ends with an entry whose name is NULL. */
extern const struct preset PRESETS[];

const struct preset *preset_find(const char *name, struct error *error);
