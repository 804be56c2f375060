/* One thread's loop, and what the sandboxes on it share. */
#pragma once

#include "base/machine.h"
#include "proxy/io/relay.h"
#include "proxy/journal.h"
#include "proxy/tls/context.h"

/* All of it is borrowed, and outlives the worker. */
struct worker_setup {
    struct writer *writer;
    const struct identity *identity;
    const struct authority *authority;
    struct span roots;
    const struct endpoint *listeners;
    size_t listener_count;
};

struct worker {
    struct loop loop;
    struct journal journal;
    struct resolver *resolver;
    struct tls_context tls;
    struct pipe spare_pipe;

    struct machine machine;
    int address_changes;
    struct task address_task;
    struct watch address_watch;
    struct timer address_retry;
};

/* NULL on an error. */
struct worker *worker_new(const struct worker_setup *setup, struct error *error);
void worker_turn(struct worker *worker);
/* Its sandboxes must be gone. Returns once its records have been written. */
void worker_free(struct worker *worker);
