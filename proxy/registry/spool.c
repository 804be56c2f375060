#include "proxy/registry/spool.h"

#include <stdlib.h>

#include <zlib.h>

/* zlib fails here only if memory runs out. */

static void pack_tail(struct spool *spool)
{
    struct buffer packed = {0};
    uLongf length = compressBound(SPOOL_BLOCK);

    if (compress2((Bytef *)buffer_reserve(&packed, length), &length,
                  (const Bytef *)buffer_span(&spool->tail).data, SPOOL_BLOCK, Z_BEST_SPEED) != Z_OK)
        abort();
    *ARENA_PUSH(&spool->arena, spool->blocks, spool->count) =
        (struct span){.data = arena_copy(&spool->arena, packed.data, length), .length = length};
    buffer_consume(&spool->tail, SPOOL_BLOCK);
    buffer_free(&packed);
}

void spool_add(struct spool *spool, struct span data)
{
    buffer_add_span(&spool->tail, data);
    while (buffer_length(&spool->tail) >= SPOOL_BLOCK)
        pack_tail(spool);
}

struct span spool_read(struct spool *spool, uint64_t offset)
{
    size_t index = offset / SPOOL_BLOCK;
    uLongf length = SPOOL_BLOCK;

    if (index == spool->count)
        return span_after(buffer_span(&spool->tail), offset % SPOOL_BLOCK);
    if (index != spool->open_index || !buffer_length(&spool->open)) {
        buffer_clear(&spool->open);
        if (uncompress((Bytef *)buffer_reserve(&spool->open, length), &length,
                       (const Bytef *)spool->blocks[index].data,
                       spool->blocks[index].length) != Z_OK)
            abort();
        buffer_commit(&spool->open, length);
        spool->open_index = index;
    }
    return span_after(buffer_span(&spool->open), offset % SPOOL_BLOCK);
}

size_t spool_memory(const struct spool *spool)
{
    return arena_memory(&spool->arena) + spool->tail.capacity + spool->open.capacity;
}

void spool_free(struct spool *spool)
{
    arena_free(&spool->arena);
    buffer_free(&spool->tail);
    buffer_free(&spool->open);
    *spool = (struct spool){0};
}
