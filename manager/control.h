/* The control socket of `serve`: a line of JSON each way. docs/serve.md has the protocol. */
#pragma once

#include <jansson.h>

#include "base/error.h"

enum {
    CONTROL_MAX_PATH = 108
};

/* Where `serve` listens unless it is told: under /run, or under $XDG_RUNTIME_DIR for a user. */
const char *control_default_path(char path[CONTROL_MAX_PATH]);

/* Returns the listener, or -1. It replaces a socket that nothing listens on. */
int control_listen(const char *path, struct error *error);

/* Given a request's command, returns the answer, which the caller takes over. */
typedef json_t *control_handler(void *context, const char *command);
/* When the listener is readable: answers one connection, if it is from root or from our own user.
 */
void control_answer(int listener, control_handler *handler, void *context);
json_t *control_failure(const char *text);

/* Sends a command. Returns the answer if it is a success, which the caller takes over; or NULL. */
json_t *control_ask(const char *path, const char *command, struct error *error);
