/* Small helpers over system calls: descriptors, files, randomness, the clock. */
#pragma once

#include <sys/types.h>

#include "base/buffer.h"

/* Closes the descriptor unless it is -1, and sets it to -1. Leaves errno alone. */
void system_close(int *fd);
/* Closes every descriptor above standard error but these. */
bool system_close_others(const int *keep, size_t count);
/* Points a standard descriptor at /dev/null. */
bool system_silence(int fd);

/* The following return false and set errno on failure. */

/* Appends the file to `out`; EFBIG if it has over `limit` bytes. */
bool system_read_file(const char *path, size_t limit, struct buffer *out);
bool system_read(int fd, size_t limit, struct buffer *out);
/* `flags` are added to O_WRONLY. */
bool system_write_file(const char *path, int flags, struct span content);
/* Makes the directory and any that are missing above it. */
bool system_make_directories(const char *path, mode_t mode);
/* Returns how much was written, which is less than all only on failure. */
size_t system_write(int fd, struct span data);

void system_random(void *bytes, size_t count);
/* Milliseconds on a clock that never steps. */
int64_t system_now(void);
