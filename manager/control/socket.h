/* The control socket of `serve`: a line of JSON each way. docs/control.md has the protocol. */
#pragma once

#include "base/json_object.h"

enum {
    CONTROL_MAX_PATH = 108
};

/* Where `serve` listens unless it is told: under /run, or under $XDG_RUNTIME_DIR for a user. */
const char *control_default_path(char path[CONTROL_MAX_PATH]);

/* Returns the listener, or -1. It replaces a socket that nothing listens on. */
int control_listen(const char *path, struct error *error);

/* The request has a "command". The handler adds to the answer, or fails. */
typedef bool control_handler(void *context, json_t *request, json_t *answer, struct error *error);
/* When the listener is readable: answers one connection, if its peer may control us. */
void control_answer(int listener, control_handler *handler, void *context);

/* A new request. `name`, that of a sandbox, may be NULL. */
json_t *control_request(const char *command, const char *name);
/*
 * Takes over the request. `path` may be NULL for the default. Returns the answer if it is a
 * success, which the caller takes over; or NULL. The error has a code if the server could not be
 * reached, and is left alone on success.
 */
json_t *control_call(const char *path, json_t *request, struct error *error);
void control_print_warnings(const json_t *answer);
/* The process at the default path, or -1. */
pid_t control_find_server(struct error *error);
