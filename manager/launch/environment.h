/* The variables that a sandboxed command gets. */
#pragma once

#include "base/address.h"
#include "base/memory.h"

struct environment {
    struct arena *arena;
    char **items;
    size_t count;
};

/* Copies postern's own environment, and replaces the proxy variables with the sandbox's. */
void environment_init(struct environment *environment, struct arena *arena, struct address proxy);
/* These two remove and set the proxy variables. `hostname` is for no_proxy, and may be NULL. */
void environment_forget_proxies(struct environment *environment);
void environment_use_proxy(struct environment *environment, const struct address *address,
                           const char *hostname);
/* `item` is NAME=VALUE, and is borrowed. */
void environment_add(struct environment *environment, char *item);

/* A name in lower case matches in any case, because npm and many other tools ignore case. */
const char *environment_get(const struct environment *environment, const char *name);
void environment_remove(struct environment *environment, const char *name);
void environment_set(struct environment *environment, const char *name, const char *value);
/* Adds one setting to those in GIT_CONFIG_COUNT and its companions. */
void environment_configure_git(struct environment *environment, const char *key, const char *value);
/* Ends the list with NULL, and returns it. */
char **environment_finish(struct environment *environment);
