/* Where the log is, and opening it. */
#pragma once

#include <limits.h>

#include "base/error.h"

struct log_file {
    int fd;
    char path[PATH_MAX]; /* absolute and without links, if `is_named` */
    bool is_named;       /* a file or a FIFO that a sandbox could open too */
    bool is_new;
    bool is_torn; /* its last line is incomplete */
};

/* $XDG_STATE_HOME/postern, or its default. It may not exist yet. */
bool log_state_directory(char path[PATH_MAX], struct error *error);

/* Opens `path` for appending. With NULL, makes a new file for `instance` in the state directory. */
bool log_open(struct log_file *file, const char *path, const char *instance, struct error *error);
/* Removes the file too, if log_open() made it and nothing has been written. */
void log_close(struct log_file *file);
