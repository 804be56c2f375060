/* A failure, in one line for a person. The setters return false: `return error_set(...)`. */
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
/* "cannot STEP: what errno says" */
bool error_system(struct error *error, const char *step, ...) __attribute__((format(printf, 2, 3)));
bool error_append(struct error *error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Prints "postern: ..." as one line on standard error, with control characters made harmless. */
void log_stderr(const char *format, ...) __attribute__((format(printf, 1, 2)));
