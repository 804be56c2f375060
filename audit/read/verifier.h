/* Checks the hash chains of a log. Several may be interleaved, and each may span files. */
#pragma once

#include <sys/queue.h>

#include "audit/read/entry.h"
#include "base/sha256.h"
#include "base/table.h"

enum {
    VERIFIER_MAX_CHAINS = 4096 /* chains open at once; the least recently extended is ended */
};

struct checked_chain {
    char sandbox[MAX_NAME + 1], instance[MAX_NAME + 1];
    char head[SHA256_TEXT];
    uint64_t first_seq, seq, records, breaks, losses;
    bool has_stopped;
    TAILQ_ENTRY(checked_chain) link;
};

struct verifier {
    bool takes_partial; /* a chain may have begun in a file that was not given */
    void (*on_break)(void *context, const struct entry *entry, const char *why);
    void (*on_end)(void *context, const struct checked_chain *chain);
    void *context;

    struct table by_head;
    TAILQ_HEAD(checked_chains, checked_chain) chains; /* the most recently extended is last */
};

/* The caller first sets `takes_partial`, the callbacks and `context`. */
void verifier_begin(struct verifier *verifier);
void verifier_add(struct verifier *verifier, const struct entry *entry);
/* Ends the chains that have no `stop`, and frees all memory. */
void verifier_finish(struct verifier *verifier);
