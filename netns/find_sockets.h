/* Finds, while still on the host, the names of the files that a command must not reach. */
#pragma once

#include "base/error.h"
#include "base/memory.h"

struct paths {
    const char **items;
    size_t count;
};

void paths_add(struct paths *paths, struct arena *arena, const char *path);
bool paths_contain(const struct paths *paths, const char *path);
/* Whether `path` is `directory` or lies below it. Both are absolute and without links. */
bool path_is_within(const char *path, const char *directory);

/*
 * Adds the host's Unix sockets, except those that are the same file as one of `shared`. `directory`
 * is the working one.
 */
bool find_host_sockets(const struct paths *shared, const char *directory, struct arena *arena,
                       struct paths *sockets, struct error *error);
/* The sockets that were not made in the network namespace of `diag`, from unix_diag_open(). */
struct paths find_foreign_sockets(const struct paths *sockets, int diag, struct arena *arena);
/* Adds the other names that bind mounts give to the same files. */
bool find_bind_aliases(struct paths *paths, struct arena *arena, struct error *error);
