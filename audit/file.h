/* Where the log is, opening it, and seeing that it stays there. */
#pragma once

#include <limits.h>

#include "base/error.h"

#define LOG_STATE_IN_HOME ".local/state/postern"

struct log_file {
    int fd;
    const char *given;   /* borrowed; NULL for a file in the state directory */
    char path[PATH_MAX]; /* absolute and without links, if `is_named` */
    bool is_named;       /* a file or a FIFO that a sandbox could open too */
    bool is_new;
    bool is_torn;  /* its last line is incomplete */
    int directory; /* that holds it, if it is a regular file; or -1 */
};

/*
 * Finds $XDG_STATE_HOME/postern or its default. Makes it if what it lies in is ours, so that it can
 * be hidden from a sandbox before another run needs it.
 */
bool log_reserve_state_directory(char path[PATH_MAX], struct error *error);

/*
 * Opens `path`, or for "-" standard output, for appending. With NULL, makes a new file for
 * `instance` in the state directory.
 */
bool log_open(struct log_file *file, const char *path, const char *instance, struct error *error);
/* Sets O_APPEND on a regular file. A shell's `>` does not, so the proxy could write anywhere. */
bool log_set_append(int fd);
/* Whether its path still leads to it. Always so for what is not a regular file. */
bool log_is_in_place(const struct log_file *file);
/*
 * False if the log's path now leads elsewhere. A log that was deleted is first put back. Mounts
 * cannot prevent this: they protect a name only within their own namespace, and a command may nest.
 */
bool log_check_in_place(const struct log_file *file, const char *instance, struct error *error);
/* Removes the file too, if log_open() made it and nothing has been written. */
void log_close(struct log_file *file);
