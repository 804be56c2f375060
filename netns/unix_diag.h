/* Asks the kernel in which network namespace the socket behind a file was made. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* A socket's file as sock_diag knows it. */
struct socket_file {
    dev_t device; /* of the superblock */
    ino_t inode;
};

/* What a network namespace has bound to a file. A later value takes precedence. */
enum unix_binding {
    UNIX_NOT_BOUND,
    UNIX_NOT_LISTENING, /* a stream or seqpacket socket, between bind() and listen() */
    UNIX_SERVING,       /* a listening socket, or a datagram socket */
};

/* A netlink socket for our own network namespace, which has answered once; or -1. */
int unix_diag_open(struct error *error);
/* Looks in the network namespace of `diag`. Any failure gives UNIX_NOT_BOUND. */
enum unix_binding unix_diag_find(int diag, struct socket_file file);
/*
 * Looks in every other network namespace that a process in /proc is in. /proc must therefore be
 * that of the sandbox's PID namespace.
 */
enum unix_binding unix_diag_find_nested(struct socket_file file);
/* Whether the file is one that a dead server left. A live one notices nothing of this. */
bool unix_socket_is_stale(int file);
