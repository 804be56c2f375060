/* The records of a log that a filter lets through. */
#pragma once

#include "audit/read/reader.h"

enum {
    LOG_FILTER_MAX_UNENDED = 65536 /* decisions whose `end` is awaited; the oldest gives way */
};

/* One of them must fit, unless there are none. */
struct choices {
    const char **items;
    size_t count;
};

/* A zeroed filter lets everything through. */
struct log_filter {
    struct choices sandboxes; /* or instances */
    struct choices hosts;     /* NAME, *.NAME or .NAME, in normal form */
    struct choices events;
    struct choices labels; /* "KEY":"VALUE" in JSON; all of them must fit */
    unsigned verdicts;     /* a bit for each */
    bool keeps_ends;       /* of the decisions that have such a verdict */
    int64_t since, until;  /* `until` is the first moment that is left out; 0 for none */
};

/* The entry is valid during the call. False stops the reading. */
typedef bool visitor(void *context, const struct entry *entry);

/*
 * An `end` gets the host, the port, the protocol, the method and the start of the path from its
 * decision. `skipped` gets the number of lines that were no records, and may be NULL.
 */
bool log_filter_visit(const struct reader_options *reader_options, const struct log_filter *filter,
                      visitor *visit, void *context, uint64_t *skipped, struct error *error);
