/* The one thread that writes the log, so that a slow disk never stalls a worker's loop. */
#pragma once

#include <stdatomic.h>
#include <sys/queue.h>

#include "audit/chain.h"
#include "audit/space.h"
#include "base/error.h"

/* Access logs get their lines unchanged and unchained. Lines that cannot be written are dropped. */
enum {
    WRITER_ACCESS_LOGS = 8
};

/* The writer owns a batch from writer_submit() until `done_fd` is readable. */
struct batch {
    struct buffer lines;
    struct buffer access_logs[WRITER_ACCESS_LOGS];
    int done_fd; /* an eventfd */
    atomic_bool written;
    STAILQ_ENTRY(batch) link;
};

/* The writer owns the chain until writer_stop() returns. Returns NULL on an error. */
struct writer *writer_start(struct chain *chain, struct error *error);
/* Any thread may read the atomic members of the result. */
const struct log_space *writer_space(const struct writer *writer);
void writer_submit(struct writer *writer, struct batch *batch);
/* Takes ownership of `fd`. The hash chain continues there from the next batch on. */
void writer_switch(struct writer *writer, int fd, bool torn);
/* Takes ownership of `fd`. With -1, that access log is closed. */
void writer_switch_access_log(struct writer *writer, size_t index, int fd);
/* Writes what was submitted, and frees the writer. */
void writer_stop(struct writer *writer);
