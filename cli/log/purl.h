/* Takes a package URL apart, for showing. */
#pragma once

#include "base/memory.h"

/* The parts are printable, whatever their escapes stand for. An absent one is empty. */
struct purl {
    const char *type, *group, *name, *version;
    const char *full_name; /* as its registry writes it */
};

struct purl purl_split(const char *text, struct arena *arena);
