/* Numbers and links records and writes them out. It keeps the chain whole across failed writes. */
#pragma once

#include "audit/record.h"
#include "base/sha256.h"

struct chain {
    int fd;                          /* chain_free() leaves it open */
    const struct identity *identity; /* for the chain's own `lost` records */

    uint64_t seq; /* of the last line that was written whole */
    char head[SHA256_TEXT];
    int failure; /* errno of the last failed write */

    bool mid_line;      /* the file does not end with a newline */
    bool tear_unlogged; /* a torn line has yet to be reported */
    uint64_t unwritten; /* records that failed writes took, yet to be reported */
    struct buffer text;
};

void chain_init(struct chain *chain, int fd, bool torn, const struct identity *identity);
/*
 * `lines` come from record_format(). True if write() took every one; with none, if it has taken the
 * report of earlier losses.
 */
bool chain_append(struct chain *chain, struct span lines);
/* Closes the chain's descriptor, and goes on in `fd`. */
void chain_switch(struct chain *chain, int fd, bool torn);
void chain_free(struct chain *chain);
