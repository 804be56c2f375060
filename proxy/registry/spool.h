/*
 * Keeps a document that has streamed past, so that parts of it can be sent on. A long one is
 * packed.
 */
#pragma once

#include "base/buffer.h"
#include "base/memory.h"

enum {
    SPOOL_BLOCK = 256 * 1024
};

/* A zeroed one is ready. */
struct spool {
    struct arena arena;
    struct span *blocks; /* packed; each was SPOOL_BLOCK bytes */
    size_t count;
    struct buffer tail;
    struct buffer open; /* one block, unpacked */
    size_t open_index;
};

void spool_add(struct spool *spool, struct span data);
/* What it has from this offset on, as far as one block goes. Valid until the next call. */
struct span spool_read(struct spool *spool, uint64_t offset);
size_t spool_memory(const struct spool *spool);
void spool_free(struct spool *spool);
