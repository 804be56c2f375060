/*
 * Coalesces floods of records for which no data left the sandbox, such as denials. In each period,
 * the first few identical records are written in full, and the rest are only counted. If there are
 * too many distinct records, they are grouped by host, and then by event, verdict, reason and
 * protocol alone. The total count is always exact.
 */
#pragma once

#include "audit/record.h"
#include "base/memory.h"
#include "base/table.h"

enum {
    COALESCE_PERIOD = 1000,     /* milliseconds */
    COALESCE_MAX_REPEATS = 20,  /* identical records written in full in a period */
    COALESCE_MAX_RECORDS = 500, /* all records written in full in a period */
};

/* A zeroed coalescer is ready. */
struct coalescer {
    struct arena arena;
    struct table by_facts;
    struct coalesced_count **tallies;
    size_t tally_count, written;
};

/* Returns true if the caller is to write the record now, and false if it has been counted. */
bool coalescer_admit(struct coalescer *coalescer, const struct record *record);
/* Counts the record by its event, verdict, reason and protocol alone. */
void coalescer_count(struct coalescer *coalescer, const struct record *record);
/* Ends the period: appends a line for each count, and frees all memory. */
void coalescer_flush(struct coalescer *coalescer, struct buffer *lines);
