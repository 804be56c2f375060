#include "manager/control/socket.h"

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
#include "netns/namespace.h"

enum {
    MAX_REQUEST = 1024 * 1024,
    MAX_ANSWER = 64 * 1024 * 1024,
    READ_SIZE = 4096
};
enum {
    SERVER_TIMEOUT = 2,
    CLIENT_TIMEOUT = 60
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
    struct sockaddr_un address = {.sun_family = AF_UNIX};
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

static void set_timeout(int fd, time_t seconds)
{
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = seconds},
               sizeof(struct timeval));
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){.tv_sec = seconds},
               sizeof(struct timeval));
}

/* NULL unless the line is JSON. */
static json_t *receive(int fd, size_t limit, struct error *error)
{
    struct buffer text = {0};
    ssize_t count = 1;

    while (count > 0 && buffer_length(&text) <= limit && !span_ends(buffer_span(&text), "\n")) {
        count = recv(fd, buffer_reserve(&text, READ_SIZE), READ_SIZE, 0);
        buffer_commit(&text, count > 0 ? (size_t)count : 0);
    }
    struct span line = buffer_span(&text);
    json_t *value = NULL;
    if (line.length > limit)
        error_set(error, "a line may have up to %zu MiB", limit >> 20);
    else
        value = json_loadb(line.data, line.length, JSON_REJECT_DUPLICATES, NULL);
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

/* An accepted Unix socket belongs to the network namespace of the one that connected. */
static bool check_peer(int fd, struct error *error)
{
    struct ucred peer = {.uid = (uid_t)-1};

    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)});
    if (peer.uid != 0 && peer.uid != geteuid())
        return error_set(error, "only root and the server's own user may control it");
    return namespace_cookie(fd) == namespace_own_cookie() ||
           error_set(error, "the server can be controlled only from its own network namespace, so "
                            "that no sandbox can do it");
}

void control_answer(int listener, control_handler *handler, void *context)
{
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    struct error error = {.text = "expected a line such as {\"command\":\"reload\"}"};

    if (fd < 0)
        return;
    set_timeout(fd, SERVER_TIMEOUT);
    json_t *request = check_peer(fd, &error) ? receive(fd, MAX_REQUEST, &error) : NULL;
    json_t *answer = json_pack("{s:b}", "ok", true);
    if (!json_get_string(request, "command") || !handler(context, request, answer, &error)) {
        json_object_clear(answer);
        json_object_set_new(answer, "ok", json_false());
        json_set_string(answer, "error", error.text);
    }
    transmit(fd, answer);
    json_decref(request);
    close(fd);
}

static int reach(const char *path, struct error *error)
{
    char usual[CONTROL_MAX_PATH];

    path = path ? path : control_default_path(usual);
    int fd = open_socket(path, connect_to);
    if (fd < 0) {
        error_system(error, "reach postern serve at %s", path);
        error_append(error, "; is it running, with the same --control?");
    }
    return fd;
}

pid_t control_find_server(struct error *error)
{
    struct ucred peer = {.pid = -1};
    int fd = reach(NULL, error);

    if (fd >= 0 &&
        (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) != 0 ||
         peer.pid < 1))
        error_set(error, "the server is in another PID namespace");
    system_close(&fd);
    return peer.pid;
}

json_t *control_request(const char *command, const char *name)
{
    json_t *request = json_pack("{s:s}", "command", command);

    json_set_string(request, "name", name);
    return request;
}

json_t *control_call(const char *path, json_t *request, struct error *error)
{
    int fd = reach(path, error);

    if (fd < 0) {
        json_decref(request);
        return NULL;
    }
    set_timeout(fd, CLIENT_TIMEOUT);
    transmit(fd, request);
    struct error unread;
    error_set(&unread, "postern serve did not answer");
    json_t *answer = receive(fd, MAX_ANSWER, &unread);
    close(fd);
    if (json_get_bool(answer, "ok"))
        return answer;
    const char *text = json_get_string(answer, "error");
    error_set(error, "%s", text ? text : unread.text);
    error->code = text ? 0 : ETIMEDOUT;
    json_decref(answer);
    return NULL;
}

void control_print_warnings(const json_t *answer)
{
    JSON_FOREACH (warning, json_object_get(answer, "warnings"))
        log_stderr("warning: %s", json_string_value(warning));
}
