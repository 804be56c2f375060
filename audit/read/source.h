/* One file of the log, line by line. It may be compressed with gzip, or be a pipe. */
#pragma once

#include <sys/stat.h>

#include "audit/read/entry.h"
#include "base/error.h"

enum {
    SOURCE_MAX_LINE = 1024 * 1024
};

struct source {
    const char *path; /* borrowed; "-" is standard input */
    int fd;           /* -1 while it is closed */
    struct stat status;

    struct gzFile_s *unzipper;
    struct buffer in, texts;
    off_t offset; /* of the first line that has not been taken */
    uint64_t line_number;
    size_t dropped; /* of a line that is too long */
    bool has_ended;

    struct entry entry;
};

enum line_kind {
    LINE_ENTRY,
    LINE_BAD, /* the error says why */
    LINE_NONE,
    LINE_FAILED
};

/* Opens it if it is closed, and goes on where it left off; from the start, if it has shrunk. */
bool source_resume(struct source *source, struct error *error);
/* The next source_resume() begins at the first line. */
void source_rewind(struct source *source);
/* With `may_grow`, a last line without its newline is left for later. */
enum line_kind source_next(struct source *source, bool may_grow, struct error *error);
/* How far into the file it has got. */
off_t source_position(const struct source *source);
/* Frees all but its descriptor. */
void source_pause(struct source *source);
