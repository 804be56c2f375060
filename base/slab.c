#include "base/slab.h"

#include <pthread.h>
#include <stdalign.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

enum {
    STEP = alignof(max_align_t),
    LARGEST_KEPT = 2048
};

struct cell {
    size_t size;
    struct cell *next_spare;
    alignas(max_align_t) char data[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct arena cells;
static struct cell *spares[LARGEST_KEPT / STEP + 1]; /* by size, in steps */

/* The others are malloc()'s, as all are where AddressSanitizer watches them. */
static bool is_kept(size_t size)
{
    return size <= LARGEST_KEPT && !MEMORY_IS_SANITIZED;
}

static size_t steps_of(size_t size)
{
    return (size + STEP - 1) / STEP;
}

static struct cell *cell_of(void *memory)
{
    return (struct cell *)memory - 1;
}

static struct cell *take(size_t steps)
{
    pthread_mutex_lock(&lock);
    struct cell *cell = spares[steps];
    if (cell)
        spares[steps] = cell->next_spare;
    else
        cell = arena_new(&cells, sizeof(*cell) + steps * STEP);
    pthread_mutex_unlock(&lock);
    memset(cell->data, 0, steps * STEP);
    return cell;
}

void *slab_new(size_t size)
{
    if (size > PTRDIFF_MAX)
        abort();
    struct cell *cell = is_kept(size) ? take(steps_of(size)) : memory_new(sizeof(*cell) + size);
    cell->size = size;
    return cell->data;
}

void *slab_resize(void *memory, size_t size)
{
    void *moved = slab_new(size);

    if (memory)
        memcpy(moved, memory, size < cell_of(memory)->size ? size : cell_of(memory)->size);
    slab_free(memory);
    return moved;
}

void slab_free(void *memory)
{
    struct cell *cell = memory ? cell_of(memory) : NULL;

    if (!cell || !is_kept(cell->size)) {
        free(cell);
        return;
    }
    pthread_mutex_lock(&lock);
    cell->next_spare = spares[steps_of(cell->size)];
    spares[steps_of(cell->size)] = cell;
    pthread_mutex_unlock(&lock);
}
