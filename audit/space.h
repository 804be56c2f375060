/* How much room the log's disk has left. The writer's thread keeps it up to date for the others. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

struct log_space {
    _Atomic uint64_t free;      /* bytes; UINT64_MAX if the log is not a file on a disk */
    _Atomic uint64_t rotations; /* how often the file has been replaced or emptied */

    struct stat last;    /* the file, when it was last looked at */
    int64_t last_time;   /* milliseconds */
    uint64_t unmeasured; /* bytes written since then */
};

void log_space_measure(struct log_space *space, int fd);
/* After a write: measures again if much has been written, or some time has passed. */
void log_space_note_write(struct log_space *space, int fd, size_t bytes);
