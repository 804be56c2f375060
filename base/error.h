/* An error message of one line. The setters return false, to allow `return error_set(...)`. */
#pragma once

#include <stdbool.h>

enum {
    ERROR_MAX_TEXT = 1024
};

struct error {
    char text[ERROR_MAX_TEXT];
    int code; /* errno, if a system call failed */
};

bool error_set(struct error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Sets the text to "cannot STEP: " and strerror(errno), and `code` to errno. */
bool error_system(struct error *error, const char *step, ...) __attribute__((format(printf, 2, 3)));
bool error_append(struct error *error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Prints "postern: ..." as one line on standard error. Control characters become "?". */
void log_stderr(const char *format, ...) __attribute__((format(printf, 1, 2)));
