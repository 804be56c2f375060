#include "manager/control.h"

#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/system.h"

enum {
    MAX_REQUEST = 64 * 1024,
    MAX_ANSWER = 64 * 1024 * 1024,
    READ_SIZE = 4096
};
enum {
    SERVER_PATIENCE = 2,
    CLIENT_PATIENCE = 60
}; /* seconds */

const char *control_default_path(char path[CONTROL_MAX_PATH])
{
    const char *runtime = getenv("XDG_RUNTIME_DIR");
    bool is_shared = geteuid() == 0 || access("/run/postern", W_OK) == 0 || !runtime || !runtime[0];

    snprintf(path, CONTROL_MAX_PATH, "%s/postern/control.sock", is_shared ? "/run" : runtime);
    return path;
}

/* Returns a socket that is bound or connected to the path, as `attach` does; or -1. */
static int open_socket(const char *path, int (*attach)(int, const struct sockaddr *, socklen_t))
{
    struct sockaddr_un address = {AF_UNIX};
    int fd = -1;

    errno = ENAMETOOLONG;
    if ((size_t)snprintf(address.sun_path, sizeof(address.sun_path), "%s", path) <
        sizeof(address.sun_path))
        fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 && attach(fd, (struct sockaddr *)&address, sizeof(address)) != 0)
        system_close(&fd);
    return fd;
}

static int connect_to(int fd, const struct sockaddr *address, socklen_t length)
{
    return connect(fd, address, length);
}

static int listen_on(int fd, const struct sockaddr *address, socklen_t length)
{
    mode_t old_mask = umask(0177);
    int result = bind(fd, address, length);

    umask(old_mask);
    return result == 0 ? listen(fd, SOMAXCONN) : result;
}

int control_listen(const char *path, struct error *error)
{
    char *directory = strdup(path);
    struct stat status;
    int other = open_socket(path, connect_to);

    if (other < 0 && errno == ECONNREFUSED && lstat(path, &status) == 0 && S_ISSOCK(status.st_mode))
        unlink(path);
    system_close(&other);
    int fd = directory && system_make_directories(dirname(directory), 0755)
                 ? open_socket(path, listen_on)
                 : -1;
    if (fd < 0)
        error_system(error, "listen on the control socket %s", path);
    free(directory);
    return fd;
}

static void set_patience(int fd, time_t seconds)
{
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){seconds}, sizeof(struct timeval));
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){seconds}, sizeof(struct timeval));
}

/* NULL unless the line is JSON. */
static json_t *receive(int fd, size_t limit)
{
    struct buffer text = {0};
    ssize_t count = 1;

    while (count > 0 && buffer_length(&text) < limit && !span_ends(buffer_span(&text), "\n")) {
        count = recv(fd, buffer_reserve(&text, READ_SIZE), READ_SIZE, 0);
        buffer_commit(&text, count > 0 ? (size_t)count : 0);
    }
    json_t *value = json_loadb(buffer_span(&text).data, buffer_length(&text), 0, NULL);
    buffer_free(&text);
    return value;
}

/* Takes over the value. */
static void transmit(int fd, json_t *value)
{
    char *text = json_dumps(value, JSON_COMPACT | JSON_ENSURE_ASCII);

    if (text && send(fd, text, strlen(text), MSG_NOSIGNAL) >= 0)
        send(fd, "\n", 1, MSG_NOSIGNAL);
    free(text);
    json_decref(value);
}

json_t *control_failure(const char *text)
{
    json_t *failure = json_pack("{s:b, s:s}", "ok", 0, "error", text);

    return failure ? failure : json_pack("{s:b, s:s}", "ok", 0, "error", "see the server's output");
}

void control_answer(int listener, control_handler *handler, void *context)
{
    struct ucred peer = {.uid = (uid_t)-1};
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

    if (fd < 0)
        return;
    set_patience(fd, SERVER_PATIENCE);
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)});
    bool is_trusted = peer.uid == 0 || peer.uid == geteuid();
    json_t *request = is_trusted ? receive(fd, MAX_REQUEST) : NULL;
    const char *command = json_string_value(json_object_get(request, "command"));
    transmit(fd, command ? handler(context, command)
                 : is_trusted
                     ? control_failure("expected a line such as {\"command\":\"reload\"}")
                     : control_failure("only root and the server's own user may control it"));
    json_decref(request);
    close(fd);
}

json_t *control_ask(const char *path, const char *command, struct error *error)
{
    int fd = open_socket(path, connect_to);

    if (fd < 0) {
        error_system(error, "reach postern serve at %s", path);
        error_append(error, "; is it running, with the same --control?");
        return NULL;
    }
    set_patience(fd, CLIENT_PATIENCE);
    transmit(fd, json_pack("{s:s}", "command", command));
    json_t *answer = receive(fd, MAX_ANSWER);
    close(fd);
    if (json_is_true(json_object_get(answer, "ok")))
        return answer;
    const char *text = json_string_value(json_object_get(answer, "error"));
    error_set(error, "%s", text ? text : "postern serve did not answer");
    json_decref(answer);
    return NULL;
}
