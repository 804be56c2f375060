/* The variables that a sandboxed command gets. */
#pragma once

#include "base/memory.h"

struct environment {
    struct arena *arena;
    char **items;
    size_t count;
};

/* Our own variables, with those about proxies replaced by the sandbox's. */
void environment_init(struct environment *environment, struct arena *arena);
/* Replaces the variable in either case of letters, since npm reads its own in any. */
void environment_set(struct environment *environment, const char *name, const char *value);
/* Ends the list with NULL, and returns it. */
char **environment_finish(struct environment *environment);
