/*
 * Reads files and directories of the log as one stream, in memory that does not grow with their
 * length. Files are taken in the order of their first records. A line that is no record is reported
 * on standard error and skipped.
 */
#pragma once

#include "audit/read/entry.h"
#include "base/error.h"

enum {
    READER_MAX_MERGED = 256, /* files at once; the next waits for one of them to end */
    READER_MAX_WARNINGS = 100,
};

struct reader_options {
    const char **paths; /* of files, of directories, or "-" */
    size_t path_count;
    bool keeps_file_order; /* otherwise files that overlap in time are merged */
    bool follows;          /* waits for more, and for files that take the place of others */
    bool shows_progress;   /* on standard error, after a while */
    bool is_silent;        /* about lines that it skips */
};

/* It borrows `reader_options`. NULL on an error. */
struct reader *reader_open(const struct reader_options *reader_options, struct error *error);
/* Valid until the next call. NULL at the end, and on an error. */
struct entry *reader_next(struct reader *reader);
/* Takes the progress off the terminal, for the caller to print there. */
void reader_clear_progress(struct reader *reader);
/* How many lines it has skipped. */
uint64_t reader_skipped(const struct reader *reader);
/* Frees it. False if reading failed. */
bool reader_close(struct reader *reader, struct error *error);
