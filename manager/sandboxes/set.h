/*
 * All the named sandboxes of one server: finding them again after a restart, and keeping them well.
 */
#pragma once

#include "manager/sandboxes/sandbox.h"

struct sandbox_set {
    struct sandbox_context context;
    const char *state; /* NULL if the server has no state directory */
    struct arena arena;
    int lock; /* on the context' directory, once it is ours */
    struct table by_name;
    TAILQ_HEAD(managed_sandbox_list, managed_sandbox) sandboxes;
    int64_t next_round;
};

bool sandbox_set_init(struct sandbox_set *set, const char *state, struct sandbox_context context,
                      struct error *error);
/* Serves the sandboxes that an earlier server has left. */
void sandbox_set_restore(struct sandbox_set *set);
/* The same, and makes sure that new ones can be kept. */
bool sandbox_set_lock(struct sandbox_set *set, struct error *error);
/* Closes every sandbox, and leaves them to the next server. It may be called again. */
void sandbox_set_close(struct sandbox_set *set);

/* These do not find one whose workload has ended. */
struct managed_sandbox *sandbox_set_find(struct sandbox_set *set, const char *name);
struct managed_sandbox *sandbox_set_find_namespace(struct sandbox_set *set, uint64_t number);
/* Takes over the spec, which has a network, and serves it. NULL on an error. */
struct managed_sandbox *sandbox_set_add(struct sandbox_set *set, struct sandbox_spec *spec,
                                        struct error *error);
void sandbox_set_remove(struct sandbox_set *set, struct managed_sandbox *sandbox,
                        enum close_reason close_reason);

/* Milliseconds until sandbox_set_poll() has something to do. */
int sandbox_set_next_timeout(const struct sandbox_set *set);
/*
 * Follows devices that have changed and, when it is time or `now`, workloads and grants that have
 * ended.
 */
void sandbox_set_poll(struct sandbox_set *set, bool now);
void sandbox_set_proxy_lost(struct sandbox_set *set);
/* Rereads every sandbox's policy under the server's new one. False if one of them has an error. */
bool sandbox_set_reload(struct sandbox_set *set, struct policy *policy, json_t *warnings,
                        struct error *error);
