/* The variables that a sandboxed command gets. */
#pragma once

#include "base/address.h"
#include "base/memory.h"

struct environment {
    struct arena *arena;
    char **items;
    size_t count;
};

/* Our own variables, with those about proxies replaced by the sandbox's. */
void environment_init(struct environment *environment, struct arena *arena, struct address proxy);
/* The two halves of that. `hostname`, which is reached without the proxy, may be NULL. */
void environment_forget_proxies(struct environment *environment);
void environment_use_proxy(struct environment *environment, const struct address *address,
                           const char *hostname);
/* NAME=VALUE, which is borrowed. */
void environment_add(struct environment *environment, char *item);

/* A name in lower case stands for every case of letters, as npm and many proxy users read them. */
const char *environment_get(const struct environment *environment, const char *name);
void environment_remove(struct environment *environment, const char *name);
void environment_set(struct environment *environment, const char *name, const char *value);
/* Ends the list with NULL, and returns it. */
char **environment_finish(struct environment *environment);
