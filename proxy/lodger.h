/* A named sandbox on its worker. Everything here runs on that worker's thread. */
#pragma once

#include "base/door.h"
#include "proxy/sandbox.h"

/* All of it is borrowed for the lodger's life, but for the descriptors, which it takes over. */
struct lodger_plan {
    struct identity identity;
    struct range pool;
    struct words search;
    struct doors doors;
    int ledger;
};

/* Each logs `news` first, under the sandbox's identity. */

/* NULL if the ledger cannot be used. The descriptors are taken over even so. */
struct lodger *lodger_new(struct worker *worker, struct lodger_plan *plan, struct policy *policy,
                          struct record news);
void lodger_reload(struct lodger *lodger, struct policy *policy, struct record news);
/* Closes the doors, and each connection once it has nothing under way. */
void lodger_drain(struct lodger *lodger);
/* This one logs it last. */
void lodger_free(struct lodger *lodger, struct record news);
