/* The processes in a network namespace, as /proc shows them. */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "base/span.h"

/* What a workload could do about its fence. */
struct capabilities {
    const char *overriding; /* the name of a capability that can remove the fence, or NULL */
    bool is_raw;            /* it has CAP_NET_RAW */
};

/* Adds a capability by its name, with or without "CAP_". "ALL" is all. */
void capabilities_add(struct capabilities *capabilities, const char *capability);
/* Whether a fence would hold against them. */
bool capabilities_check(const struct capabilities *capabilities, bool has_inbound,
                        struct error *error);

/*
 * Adds what the namespace's processes, but for one, have or can gain. Returns how many there are.
 */
size_t workload_scan(int namespace, pid_t except, struct capabilities *capabilities);
/* A process in the namespace with this number, or 0. */
pid_t workload_find(uint64_t namespace);

/* Opens a regular file below `root` for reading. No link leads out of there. -1 on failure. */
int workload_open(const char *root, const char *path);
