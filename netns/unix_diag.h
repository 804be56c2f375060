/*
 * Finds out whether a socket file belongs to a network namespace, through sock_diag(7). The kernel
 * lists only the sockets of the namespace that the netlink socket was made in.
 */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* The identity of a socket file, as sock_diag reports it. */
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

/* Opens a sock_diag socket for the current network namespace, and tests it. -1 on an error. */
int unix_diag_open(struct error *error);
/* Looks in the network namespace of `diag`. Any failure gives UNIX_NOT_BOUND. */
enum unix_binding unix_diag_find(int diag, struct socket_file file);
/*
 * Looks in every other network namespace that a process in /proc is in. /proc must therefore be
 * that of the sandbox's PID namespace.
 */
enum unix_binding unix_diag_find_nested(struct socket_file file);
/* Whether no socket is bound to the file any longer. A live server does not notice this test. */
bool unix_socket_is_stale(int file);
