/*
 * Coalesces floods of records that let nothing out, such as denials. Within one period the first
 * few of each kind are written in full and the rest are counted. When there are too many kinds,
 * first the request and then the host are left out, so that the count is always exact.
 */
#pragma once

#include "audit/record.h"
#include "base/memory.h"
#include "base/table.h"

enum {
    COALESCE_PERIOD = 1000,     /* milliseconds */
    COALESCE_MAX_REPEATS = 20,  /* written in full, of one kind */
    COALESCE_MAX_RECORDS = 500, /* written in full, of all kinds */
};

/* A zeroed one is ready. */
struct coalescer {
    struct arena arena;
    struct table by_facts;
    struct coalesced_count **tallies;
    size_t tally_count, written;
};

/* True if the record is to be written now. Otherwise it has been counted. */
bool coalescer_admit(struct coalescer *coalescer, const struct record *record);
/* Counts it by its event, verdict, reason and protocol alone. */
void coalescer_count(struct coalescer *coalescer, const struct record *record);
/* Ends the period: appends a line for each count, and frees all memory. */
void coalescer_flush(struct coalescer *coalescer, struct buffer *lines);
