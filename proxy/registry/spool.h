/*
 * Stores a document as it is read, so that parts of it can be sent later. A long one is compressed.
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
    struct span *blocks; /* compressed; each had SPOOL_BLOCK bytes */
    size_t count;
    struct buffer tail;
    struct buffer open; /* one block, decompressed */
    size_t open_index;
};

void spool_add(struct spool *spool, struct span data);
/*
 * Returns the bytes from this offset to the end of its block. They are valid until the next call.
 */
struct span spool_read(struct spool *spool, uint64_t offset);
size_t spool_memory(const struct spool *spool);
void spool_free(struct spool *spool);
