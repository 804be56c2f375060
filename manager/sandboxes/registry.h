/*
 * All the named sandboxes of one server: finding them again after a restart, and keeping them well.
 */
#pragma once

#include "manager/sandboxes/resident.h"

struct registry {
    struct premises premises;
    const char *state; /* NULL if the server has no state directory */
    struct arena arena;
    int lock; /* on the premises' directory, once it is ours */
    struct table by_name;
    TAILQ_HEAD(resident_list, resident) residents;
    int64_t next_round;
};

bool registry_init(struct registry *registry, const char *state, struct premises premises,
                   struct error *error);
/* Serves the sandboxes that an earlier server has left. */
void registry_restore(struct registry *registry);
/* The same, and makes sure that new ones can be kept. */
bool registry_claim(struct registry *registry, struct error *error);
/* Closes every sandbox, and leaves them to the next server. It may be called again. */
void registry_close(struct registry *registry);

/* These do not find one whose workload has ended. */
struct resident *registry_find(struct registry *registry, const char *name);
struct resident *registry_find_namespace(struct registry *registry, uint64_t number);
/* Takes over the description, which has a site, and serves it. NULL on an error. */
struct resident *registry_add(struct registry *registry, json_t *description, struct error *error);
void registry_remove(struct registry *registry, struct resident *resident,
                     enum departure departure);

/* Milliseconds until registry_tend() has something to do. */
int registry_patience(const struct registry *registry);
/*
 * Follows devices that have changed and, when it is time or `now`, workloads and grants that have
 * ended.
 */
void registry_tend(struct registry *registry, bool now);
void registry_lose_proxy(struct registry *registry);
/* Rereads every sandbox's policy under the server's new one. False if one of them has an error. */
bool registry_reload(struct registry *registry, struct policy *policy, json_t *warnings,
                     struct error *error);
