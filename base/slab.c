#include "base/slab.h"

#include <pthread.h>
#include <stdalign.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

enum {
    SIZE_STEP = alignof(max_align_t),
    MAX_SLAB_SIZE = 2048
};

struct cell {
    size_t size;
    struct cell *next_free;
    alignas(max_align_t) char data[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct arena cells;
static struct cell *free_lists[MAX_SLAB_SIZE / SIZE_STEP + 1]; /* one for each size class */

/* Larger objects come from malloc(). Under AddressSanitizer all do, so that it can check them. */
static bool fits_slab(size_t size)
{
    return size <= MAX_SLAB_SIZE && !MEMORY_IS_SANITIZED;
}

static size_t size_class_of(size_t size)
{
    return (size + SIZE_STEP - 1) / SIZE_STEP;
}

static struct cell *cell_of(void *memory)
{
    return (struct cell *)memory - 1;
}

static struct cell *take_cell(size_t size_class)
{
    pthread_mutex_lock(&lock);
    struct cell *cell = free_lists[size_class];
    if (cell)
        free_lists[size_class] = cell->next_free;
    else
        cell = arena_new(&cells, sizeof(*cell) + size_class * SIZE_STEP);
    pthread_mutex_unlock(&lock);
    memset(cell->data, 0, size_class * SIZE_STEP);
    return cell;
}

void *slab_new(size_t size)
{
    if (size > PTRDIFF_MAX)
        abort();
    struct cell *cell =
        fits_slab(size) ? take_cell(size_class_of(size)) : memory_new(sizeof(*cell) + size);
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

    if (!cell || !fits_slab(cell->size)) {
        free(cell);
        return;
    }
    pthread_mutex_lock(&lock);
    cell->next_free = free_lists[size_class_of(cell->size)];
    free_lists[size_class_of(cell->size)] = cell;
    pthread_mutex_unlock(&lock);
}
