/* Asks the kernel in which network namespace the socket behind a file was made. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* A socket's file as sock_diag knows it. */
struct socket_file {
    dev_t device; /* of the superblock */
    ino_t inode;
};

/* A netlink socket for our own network namespace, which has answered once; or -1. */
int unix_diag_open(struct error *error);
/* Whether a socket of that namespace is bound to the file. False on any failure. */
bool unix_diag_has(int diag, struct socket_file file);
/* The same for the other network namespaces of the processes in /proc, which must be a sandbox's.
 */
bool unix_diag_nested_has(struct socket_file file);
/* Whether the file is one that a dead server left. A live one notices nothing of this. */
bool unix_socket_is_stale(int file);
