/*
 * What a named sandbox keeps across restarts of the proxy, in a file of text: a line of fixed width
 * with the bytes that it has used of its limits, and then its names in the order of their
 * addresses.
 */
#pragma once

#include "proxy/dns/synthetic.h"
#include "proxy/sandbox/usage.h"

struct state_file {
    int fd;
    size_t size;       /* up to the end of the last whole line */
    uint64_t up, down; /* as last written */
};

/*
 * Takes over `fd`, and reads it into the names and the usage, which are new. Later names go to it.
 */
bool state_file_open(struct state_file *state_file, int fd, struct synthetic_map *names,
                     struct usage *usage);
void state_file_save(struct state_file *state_file, const struct usage *usage);
void state_file_close(struct state_file *state_file, const struct usage *usage);
