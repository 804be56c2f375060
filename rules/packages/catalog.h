/* What a registry's metadata says of one package, and the edited document that a client gets. */
#pragma once

#include "base/memory.h"
#include "base/table.h"
#include "rules/packages/walk.h"

enum {
    CATALOG_MAX_RELEASES = 200000,
    CATALOG_MAX_BYTES = 64 * 1024 * 1024, /* of what is kept in memory */
    DIGEST_MAX_BYTES = 64
};

/* The length tells the algorithm: SHA-1, SHA-256, SHA-384 or SHA-512. 0 for none. */
struct digest {
    uint8_t length, bytes[DIGEST_MAX_BYTES];
};

bool digest_from_hex(struct span text, struct digest *digest);
/* The strongest of a Subresource Integrity value, such as "sha512-...". */
bool digest_from_integrity(struct span text, struct digest *digest);
bool digest_equal(const struct digest *a, const struct digest *b);

/* A part of the document, by its offsets. */
struct extent {
    uint64_t start, end;
};

/* One file that can be downloaded. */
struct release {
    const char *key;     /* by which a request names it: the file's name, or the version */
    const char *version; /* NULL until the document has listed it */
    const char *url;     /* absolute; may be NULL */
    const char *date;    /* as written; may be NULL */
    struct digest digest;
    struct extent whole, editable;
    bool is_yanked;
    void *more; /* the ecosystem's own */
};

struct catalog {
    struct arena arena;
    size_t bytes;
    const char *name, *url, *media_type;
    struct release **releases; /* in the document's order */
    size_t count;
    struct table by_key;

    /* While it is read. */
    struct walk walk;
    struct buffer text;
    struct release *current;
    void *more; /* the ecosystem's own */
    uint64_t length;
};

struct catalog *catalog_new(const char *name, const char *url, struct span media_type);
/* The bytes that it holds. NULL is fine. */
size_t catalog_memory(const struct catalog *catalog);
void catalog_free(struct catalog *catalog);
/* These count against the limits, and set the walk's `problem` beyond them. */
const char *catalog_keep(struct catalog *catalog, struct span text);
struct release *catalog_add(struct catalog *catalog);
/* Gives it its key. Of two with one key, the first is found. */
void catalog_file(struct catalog *catalog, struct release *release, struct span key);
/* NULL unless the document lists it. */
const struct release *catalog_find(const struct catalog *catalog, const char *key);
/* Feeds a walk that is begun with the first data. */
const char *catalog_walk(struct catalog *catalog,
                         void (*take)(struct walk *, enum token, struct span),
                         bool takes_many_values, struct span data);

/* A document as pieces: of new text, and of the one that was read. */
struct edition {
    struct arena arena;
    struct buffer text;
    struct piece {
        bool is_new;
        struct extent extent;
    } * pieces;
    size_t count;
    size_t placed; /* of the text */
    const char *media_type;
};

/* New text is simply appended to `text`. This ends it, and adds part of the old document. */
void edition_copy(struct edition *edition, uint64_t start, uint64_t end);
/* Ends the last piece, and returns the length of all. */
uint64_t edition_finish(struct edition *edition);
void edition_free(struct edition *edition);
