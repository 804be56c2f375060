/* A named sandbox on its worker. Everything here runs on that worker's thread. */
#pragma once

#include "base/sandbox_fd.h"
#include "proxy/sandbox/sandbox.h"

/* All of it is borrowed for the named sandbox's life, but for the descriptors, which it takes over.
 */
struct named_sandbox_plan {
    struct identity identity;
    struct range pool;
    struct string_list search;
    struct sandbox_fds sandbox_fds;
    int state_file;
};

/* Each logs `record` first, under the sandbox's identity. */

/* NULL if the state file cannot be used. The descriptors are taken over even so. */
struct named_sandbox *named_sandbox_new(struct worker *worker, struct named_sandbox_plan *plan,
                                        struct policy *policy, struct record record);
void named_sandbox_reload(struct named_sandbox *named, struct policy *policy, struct record record);
/* Closes the sandbox fds, and each connection once it has nothing under way. */
void named_sandbox_drain(struct named_sandbox *named);
/* This one logs it last. */
void named_sandbox_free(struct named_sandbox *named, struct record record);
