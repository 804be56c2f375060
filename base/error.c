#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

__attribute__((format(printf, 2, 0))) static void append(struct error *error, const char *format,
                                                         va_list arguments)
{
    size_t used = strlen(error->text);

    vsnprintf(error->text + used, sizeof(error->text) - used, format, arguments);
}

bool error_set(struct error *error, const char *format, ...)
{
    va_list arguments;

    *error = (struct error){0};
    va_start(arguments, format);
    append(error, format, arguments);
    va_end(arguments);
    return false;
}

bool error_system(struct error *error, const char *step, ...)
{
    va_list arguments;

    *error = (struct error){.text = "cannot ", .code = errno};
    va_start(arguments, step);
    append(error, step, arguments);
    va_end(arguments);
    return error_append(error, ": %s", strerror(error->code));
}

bool error_append(struct error *error, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    append(error, format, arguments);
    va_end(arguments);
    return false;
}

void log_stderr(const char *format, ...)
{
    char line[2 * ERROR_MAX_TEXT];
    struct termios terminal;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);
    for (char *c = line; *c; c++)
        if ((unsigned char)*c < ' ' || *c == '\x7f')
            *c = '?';
    /* A full-screen command may have put the terminal in raw mode, where a newline needs a CR. */
    bool raw = tcgetattr(STDERR_FILENO, &terminal) == 0 && !(terminal.c_oflag & OPOST);
    fprintf(stderr, "postern: %s%s\n", line, raw ? "\r" : "");
}
