#include "base/ipc.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

union rights {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
};

bool ipc_open(int ends[2], struct error *error)
{
    return socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0 ||
           error_system(error, "make a socket pair");
}

bool ipc_send(int channel, const struct ipc_message *message, int fd)
{
    union rights rights = {.space = {0}};
    struct iovec part = {.iov_base = (void *)message, .iov_len = sizeof(*message)};
    struct msghdr packet = {.msg_iov = &part, .msg_iovlen = 1};

    if (fd >= 0) {
        rights.header.cmsg_len = CMSG_LEN(sizeof(fd));
        rights.header.cmsg_level = SOL_SOCKET;
        rights.header.cmsg_type = SCM_RIGHTS;
        memcpy(rights.space + CMSG_LEN(0), &fd, sizeof(fd));
        packet.msg_control = &rights;
        packet.msg_controllen = sizeof(rights);
    }
    return TEMP_FAILURE_RETRY(sendmsg(channel, &packet, MSG_NOSIGNAL)) == sizeof(*message);
}

bool ipc_send_value(int channel, int kind, int value)
{
    return ipc_send_text(channel, kind, value, "");
}

bool ipc_send_text(int channel, int kind, int value, const char *text)
{
    struct ipc_message message = {.kind = kind, .value = value};

    snprintf(message.text, sizeof(message.text), "%s", text);
    return ipc_send(channel, &message, -1);
}

bool ipc_receive(int channel, struct ipc_message *message, int *fd)
{
    union rights rights = {.space = {0}};
    struct iovec part = {.iov_base = message, .iov_len = sizeof(*message)};
    struct msghdr packet = {.msg_iov = &part, .msg_iovlen = 1};
    ssize_t length;

    if (fd) {
        *fd = -1;
        packet.msg_control = &rights;
        packet.msg_controllen = CMSG_LEN(sizeof(*fd));
    }
    /* A peer that left with messages unread causes one reset, ahead of its own last messages. */
    do
        length = recvmsg(channel, &packet, MSG_CMSG_CLOEXEC);
    while (length < 0 && (errno == EINTR || errno == ECONNRESET));
    if (length != sizeof(*message))
        return false;
    message->text[sizeof(message->text) - 1] = '\0';
    message->lost_descriptor = packet.msg_flags & MSG_CTRUNC;
    if (fd && packet.msg_controllen && rights.header.cmsg_type == SCM_RIGHTS)
        memcpy(fd, rights.space + CMSG_LEN(0), sizeof(*fd));
    return true;
}
