#include "proxy/upstream/resolver_sockets.h"

#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

static ares_socket_t open_socket(int family, int type, int protocol, void *unused)
{
    int fd = socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol);

    (void)unused;
    if (fd >= 0 && type == SOCK_STREAM)
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return fd;
}

static int close_socket(ares_socket_t fd, void *unused)
{
    (void)unused;
    return close(fd);
}

static int connect_socket(ares_socket_t fd, const struct sockaddr *address, ares_socklen_t length,
                          void *unused)
{
    (void)unused;
    return connect(fd, address, length);
}

static ares_ssize_t receive(ares_socket_t fd, void *data, size_t size, int flags,
                            struct sockaddr *from, ares_socklen_t *from_length, void *unused)
{
    (void)unused;
    return recvfrom(fd, data, size, flags, from, from_length);
}

static ares_ssize_t send_parts(ares_socket_t fd, const struct iovec *parts, int count, void *unused)
{
    struct msghdr packet = {.msg_iov = (struct iovec *)parts, .msg_iovlen = (size_t)count};

    (void)unused;
    return sendmsg(fd, &packet, MSG_NOSIGNAL);
}

const struct ares_socket_functions RESOLVER_SOCKETS = {.asocket = open_socket,
                                                       .aclose = close_socket,
                                                       .aconnect = connect_socket,
                                                       .arecvfrom = receive,
                                                       .asendv = send_parts};
