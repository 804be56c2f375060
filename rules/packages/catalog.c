#include "rules/packages/catalog.h"

#include <stdlib.h>
#include <string.h>

#include "base/base64.h"

/* What a text costs beside its bytes: padding, and its place in a doubling list or in a table. */
enum {
    OVERHEAD = 48
};

static bool is_digest_length(size_t length)
{
    return length == 20 || length == 32 || length == 48 || length == 64;
}

bool digest_from_hex(struct span text, struct digest *digest)
{
    struct digest read = {.length = (uint8_t)(text.length / 2)};

    if (text.length % 2 || !is_digest_length(text.length / 2))
        return false;
    for (size_t i = 0; i < text.length; i++) {
        if (ascii_hex(text.data[i]) < 0)
            return false;
        read.bytes[i / 2] = (uint8_t)(read.bytes[i / 2] << 4 | ascii_hex(text.data[i]));
    }
    *digest = read;
    return true;
}

bool digest_from_integrity(struct span text, struct digest *digest)
{
    struct buffer bytes = {0};
    bool found = false;

    for (struct span value, algorithm; text.length; buffer_clear(&bytes)) {
        span_cut(&text, ' ', &value);
        span_cut(&value, '-', &algorithm);
        if (!span_starts(algorithm, "sha") ||
            !base64_decode(span_first(value, span_find(value, "?")), &bytes) ||
            !is_digest_length(buffer_length(&bytes)))
            continue;
        found = true;
        if (buffer_length(&bytes) >= digest->length)
            memcpy(digest->bytes, buffer_span(&bytes).data,
                   digest->length = (uint8_t)buffer_length(&bytes));
    }
    buffer_free(&bytes);
    return found;
}

bool digest_equal(const struct digest *a, const struct digest *b)
{
    return a->length == b->length && memcmp(a->bytes, b->bytes, a->length) == 0;
}

struct catalog *catalog_new(const char *name, const char *url, struct span media_type)
{
    struct catalog *catalog = memory_new(sizeof(*catalog));

    catalog->bytes = sizeof(*catalog);
    catalog->name = catalog_keep(catalog, span_of(name));
    catalog->url = catalog_keep(catalog, span_of(url));
    catalog->media_type = catalog_keep(catalog, media_type);
    return catalog;
}

size_t catalog_memory(const struct catalog *catalog)
{
    return catalog ? sizeof(*catalog) + arena_memory(&catalog->arena) + catalog->text.capacity +
                         table_memory(&catalog->by_key) + walk_memory(&catalog->walk)
                   : 0;
}

void catalog_free(struct catalog *catalog)
{
    if (!catalog)
        return;
    walk_free(&catalog->walk);
    buffer_free(&catalog->text);
    table_free(&catalog->by_key, NULL);
    arena_free(&catalog->arena);
    free(catalog);
}

static void charge(struct catalog *catalog, size_t bytes)
{
    catalog->bytes += bytes;
    if (catalog->bytes > CATALOG_MAX_BYTES || catalog->count > CATALOG_MAX_RELEASES)
        catalog->walk.problem = "it lists over 200,000 files, or 64 MiB about them";
}

const char *catalog_keep(struct catalog *catalog, struct span text)
{
    charge(catalog, text.length + OVERHEAD);
    return arena_span(&catalog->arena, text);
}

struct release *catalog_add(struct catalog *catalog)
{
    catalog->releases =
        arena_grow(&catalog->arena, catalog->releases, catalog->count, sizeof(struct release *));
    charge(catalog, sizeof(struct release) + 2 * (size_t)OVERHEAD);
    return catalog->releases[catalog->count++] = arena_new(&catalog->arena, sizeof(struct release));
}

void catalog_file(struct catalog *catalog, struct release *release, struct span key)
{
    release->key = catalog_keep(catalog, key);
    if (!table_get(&catalog->by_key, key))
        table_put(&catalog->by_key, key, release);
}

const struct release *catalog_find(const struct catalog *catalog, const char *key)
{
    const struct release *release = table_get(&catalog->by_key, span_of(key));

    return release && release->version ? release : NULL;
}

const char *catalog_walk(struct catalog *catalog,
                         void (*take)(struct walk *, enum token, struct span),
                         bool takes_many_values, struct span data)
{
    if (!catalog->walk.parser) {
        catalog->walk = (struct walk){.take = take, .context = catalog};
        walk_begin(&catalog->walk, takes_many_values);
    }
    const char *problem = walk_feed(&catalog->walk, data);
    catalog->length = catalog->walk.fed;
    if (!data.length)
        walk_free(&catalog->walk);
    return problem;
}

void edition_copy(struct edition *edition, uint64_t start, uint64_t end)
{
    if (edition->placed < buffer_length(&edition->text))
        *ARENA_PUSH(&edition->arena, edition->pieces, edition->count) = (struct piece){
            .is_new = true,
            .extent = {.start = edition->placed, .end = buffer_length(&edition->text)}};
    edition->placed = buffer_length(&edition->text);
    if (start < end)
        *ARENA_PUSH(&edition->arena, edition->pieces, edition->count) =
            (struct piece){.is_new = false, .extent = {.start = start, .end = end}};
}

uint64_t edition_finish(struct edition *edition)
{
    uint64_t length = 0;

    edition_copy(edition, 0, 0);
    for (size_t i = 0; i < edition->count; i++)
        length += edition->pieces[i].extent.end - edition->pieces[i].extent.start;
    return length;
}

void edition_free(struct edition *edition)
{
    buffer_free(&edition->text);
    arena_free(&edition->arena);
}
