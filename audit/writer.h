/* The one thread that writes the log, so that a slow disk never stalls a worker's loop. */
#pragma once

#include <stdatomic.h>
#include <sys/queue.h>

#include "audit/chain.h"
#include "audit/space.h"
#include "base/error.h"

/* Other files that get lines as they are. What cannot be written there at once is dropped. */
enum {
    WRITER_ACCESS_LOGS = 8
};

/* It is the writer's from writer_submit() until `done_fd` is readable. */
struct batch {
    struct buffer lines;
    struct buffer access_logs[WRITER_ACCESS_LOGS];
    int done_fd; /* an eventfd */
    atomic_bool written;
    STAILQ_ENTRY(batch) link;
};

/* The chain is the writer's until writer_stop() returns. NULL on an error. */
struct writer *writer_start(struct chain *chain, struct error *error);
/* Any thread may read its atomic members. */
const struct log_space *writer_space(const struct writer *writer);
void writer_submit(struct writer *writer, struct batch *batch);
/* Takes over `fd`. The next batch goes there, and the chain runs on. */
void writer_switch(struct writer *writer, int fd, bool torn);
/* Takes over `fd`, which is -1 for none. */
void writer_switch_access_log(struct writer *writer, size_t index, int fd);
/* Writes what was submitted, and frees the writer. */
void writer_stop(struct writer *writer);
