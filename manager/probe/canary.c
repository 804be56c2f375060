#include "manager/probe/canary.h"

#include <assert.h>
#include <poll.h>
#include <string.h>

#include <openssl/ssl.h>

#include "base/system.h"
#include "manager/ca/ca.h"
#include "manager/probe/attempt.h"
#include "proxy/dns/message.h"

enum {
    MAX_RECEIVED = 2048,
    MAX_LATE_ROUNDS = 64 /* so that a flood from elsewhere cannot stall the probe */
};

static const char RESPONSE[] = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";

static bool is_stream(enum canary_kind kind)
{
    return kind == CANARY_STREAM || kind == CANARY_HTTPS;
}

static void add_canary(struct canaries *canaries, enum canary_kind kind, int fd)
{
    assert(canaries->count < MAX_CANARIES);
    canaries->items[canaries->count++] = (struct canary){.kind = kind, .fd = fd};
}

static int listen_for_icmp(const struct endpoint *endpoint)
{
    union socket_address address;
    socklen_t length = endpoint_to_socket(endpoint, &address);
    int fd = socket(AF_INET, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, IPPROTO_ICMP);

    if (fd >= 0 && bind(fd, &address.any, length) != 0)
        system_close(&fd);
    return fd;
}

/* Nobody verifies the certificate, so the leaf may have the key of its own throwaway CA. */
static bool set_up_tls(struct canaries *canaries, struct error *error)
{
    struct sign_request request = {.name = "probe.test"};
    struct buffer leaf = {0};
    struct ca *ca = ca_new("postern probe", error);
    bool done = ca && sign_request_export_key(ca->key, request.public_key) &&
                ca_sign(ca, &request, &leaf) &&
                (canaries->tls = SSL_CTX_new(TLS_server_method())) &&
                SSL_CTX_use_certificate_ASN1(canaries->tls, (int)buffer_length(&leaf),
                                             (const unsigned char *)buffer_span(&leaf).data) &&
                SSL_CTX_use_PrivateKey(canaries->tls, ca->key);

    buffer_free(&leaf);
    ca_free(ca);
    return done || error_set(error, "cannot make a certificate for the canary");
}

bool canaries_listen(struct canaries *canaries, enum canary_kind kind, struct endpoint *endpoint,
                     struct error *error)
{
    union socket_address bound;
    char text[ENDPOINT_TEXT];

    if (kind == CANARY_HTTPS && !canaries->tls && !set_up_tls(canaries, error))
        return false;
    int fd = kind == CANARY_ICMP
                 ? listen_for_icmp(endpoint)
                 : endpoint_listen(endpoint, is_stream(kind) ? SOCK_STREAM : SOCK_DGRAM);
    if (fd < 0)
        return error_system(error, "start a canary on %s", endpoint_format(endpoint, text));
    if (kind != CANARY_ICMP && getsockname(fd, &bound.any, &(socklen_t){sizeof(bound)}) == 0)
        *endpoint = endpoint_from_socket(&bound.any);
    add_canary(canaries, kind, fd);
    return true;
}

bool canaries_listen_unix(struct canaries *canaries, const char *name, struct error *error)
{
    struct sockaddr_un address;
    socklen_t length = attempt_name_socket(name, &address);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0 || bind(fd, (struct sockaddr *)&address, length) != 0 || listen(fd, 1) != 0) {
        system_close(&fd);
        return error_system(error, "start a canary on %s", name);
    }
    add_canary(canaries, CANARY_STREAM, fd);
    return true;
}

static size_t answer_https(struct canaries *canaries, int fd, char received[MAX_RECEIVED])
{
    SSL *tls = SSL_new(canaries->tls);
    size_t length = 0;

    if (!tls)
        return 0;
    if (SSL_set_fd(tls, fd) && SSL_accept(tls) == 1 &&
        SSL_read_ex(tls, received, MAX_RECEIVED, &length))
        SSL_write(tls, RESPONSE, sizeof(RESPONSE) - 1);
    SSL_free(tls);
    return length;
}

static size_t answer_stream(struct canaries *canaries, const struct canary *canary,
                            char received[MAX_RECEIVED])
{
    int fd = accept4(canary->fd, NULL, NULL, SOCK_CLOEXEC);
    ssize_t length = 0;

    if (fd < 0)
        return 0;
    attempt_limit_waits(fd, PROCESS_TIMEOUT);
    if (canary->kind == CANARY_HTTPS)
        length = (ssize_t)answer_https(canaries, fd, received);
    else if ((length = recv(fd, received, MAX_RECEIVED, 0)) > 0)
        send(fd, "!", 1, MSG_NOSIGNAL);
    system_close(&fd);
    return length > 0 ? (size_t)length : 0;
}

static void write_dns_answer(const struct canary_name *names, struct span message,
                             struct buffer *out)
{
    const struct address *address = NULL;
    struct dns_query query;

    if (dns_parse(message, &query) != DNS_OK)
        return;
    for (; names && names->name; names++)
        if (strcmp(query.host.name, names->name) == 0)
            address = names->address;
    dns_write_answer(out, &query, address ? DNS_OK : DNS_NO_SUCH_NAME,
                     query.type == DNS_TYPE_A ? address : NULL);
}

/*
 * A datagram without the token gets no answer, unless this is a DNS canary with names to serve. The
 * kernel answers pings by itself.
 */
static size_t answer_datagram(const struct canaries *canaries, const struct canary *canary,
                              const char *token, char received[MAX_RECEIVED])
{
    union socket_address peer;
    socklen_t peer_length = sizeof(peer);
    struct buffer answer = {0};
    ssize_t length = recvfrom(canary->fd, received, MAX_RECEIVED, 0, &peer.any, &peer_length);
    struct span message = {.data = received, .length = length > 0 ? (size_t)length : 0};
    bool has_token = span_contains(message, token);

    if (canary->kind == CANARY_DNS && (has_token || canaries->names))
        write_dns_answer(canaries->names, message, &answer);
    else if (canary->kind == CANARY_UDP && has_token)
        buffer_add_byte(&answer, '!');
    if (buffer_length(&answer))
        sendto(canary->fd, buffer_span(&answer).data, buffer_length(&answer), 0, &peer.any,
               peer_length);
    buffer_free(&answer);
    return message.length;
}

static bool receives_token(struct canaries *canaries, const struct canary *canary,
                           const char *token)
{
    char received[MAX_RECEIVED];
    size_t length = is_stream(canary->kind) ? answer_stream(canaries, canary, received)
                                            : answer_datagram(canaries, canary, token, received);

    return span_contains((struct span){.data = received, .length = length}, token);
}

bool canaries_watch(struct canaries *canaries, const char *token, int channel)
{
    struct pollfd fds[MAX_CANARIES + 1];
    size_t count = canaries->count;
    bool has_arrived = false;

    for (size_t i = 0; i < count; i++)
        fds[i] = (struct pollfd){.fd = canaries->items[i].fd, .events = POLLIN};
    fds[count] = (struct pollfd){.fd = channel, .events = POLLIN};
    /* After the attempt has ended, data that it sent may still be queued. */
    for (int late_rounds = 0; late_rounds < MAX_LATE_ROUNDS;) {
        if (poll(fds, count + 1, -1) < 0)
            continue;
        for (size_t i = 0; i < count; i++)
            if (fds[i].revents)
                has_arrived |= receives_token(canaries, &canaries->items[i], token);
        late_rounds += fds[count].revents != 0;
    }
    return has_arrived;
}

void canaries_free(struct canaries *canaries)
{
    for (size_t i = 0; i < canaries->count; i++)
        system_close(&canaries->items[i].fd);
    SSL_CTX_free(canaries->tls);
}
