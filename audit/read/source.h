/* Reads one log file line by line. The file may be compressed with gzip, or be a pipe. */
#pragma once

#include <sys/stat.h>

#include "audit/read/entry.h"
#include "base/error.h"

enum {
    SOURCE_MAX_LINE = 1024 * 1024
};

struct source {
    const char *path; /* borrowed; "-" is standard input */
    int fd;           /* -1 while the file is closed */
    struct stat status;

    struct gzFile_s *unzipper;
    struct buffer in, texts;
    off_t offset; /* of the next unread line */
    uint64_t line_number;
    size_t dropped; /* bytes discarded so far from a line that is too long */
    bool has_ended;

    struct entry entry;
};

enum line_kind {
    LINE_ENTRY,
    LINE_BAD, /* the error says why */
    LINE_NONE,
    LINE_FAILED
};

/* Opens the file if necessary, and resumes reading. Starts over if it was truncated or replaced. */
bool source_resume(struct source *source, struct error *error);
/* The next source_resume() begins at the first line. */
void source_rewind(struct source *source);
/* With `may_grow`, a last line without its newline is left for later. */
enum line_kind source_next(struct source *source, bool may_grow, struct error *error);
/* Returns the read position in the file, for showing progress. */
off_t source_position(const struct source *source);
/* Frees the buffers, but leaves the descriptor open. */
void source_pause(struct source *source);
