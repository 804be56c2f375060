/*
 * The benchmark's client: a thread for each connection, each asking for one path over and over.
 *
 *   bench-load ADDRESS PORT PATH CONNECTIONS SECONDS [absolute] [connect] [tls] [fresh]
 *
 * It prints the responses, their bytes, the seconds, and the median and 99th percentile of a
 * request's microseconds. Any response but a whole 200 ends it with status 1.
 */
#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#include <openssl/ssl.h>

#define HOST "origin.test"

enum {
    ROOM = 256 * 1024,
    EACH_SOURCE = 500, /* connections: postern gives no single client more than half its room */
    MAX_SAMPLES = 1 << 22
};

struct load {
    struct sockaddr_in server;
    char request[256];
    SSL_CTX *tls; /* NULL for none */
    bool connects, is_fresh;
    double end;
    atomic_size_t threads, count, bytes;
    float *samples;
};

struct link {
    int fd;
    SSL *tls;
    char *room;
    uint32_t source; /* which loopback address it comes from; 0 for the usual one */
};

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static size_t receive(struct link *link, size_t offset)
{
    char *place = link->room + offset;
    int size = (int)(ROOM - 1 - offset);
    ssize_t count =
        link->tls ? SSL_read(link->tls, place, size) : read(link->fd, place, (size_t)size);

    return count > 0 ? (size_t)count : 0;
}

/* Returns the length of the body, or -1 if the connection had been closed. */
static long ask(struct link *link, const char *request)
{
    size_t have = 0, length = strlen(request);
    char *end = NULL;

    if ((link->tls ? SSL_write(link->tls, request, (int)length)
                   : write(link->fd, request, length)) < 0)
        return -1;
    for (size_t more; !end; end = strstr(link->room, "\r\n\r\n")) {
        if (!(more = receive(link, have)))
            return -1;
        link->room[have += more] = '\0';
    }
    *end = '\0';
    if (strncmp(link->room + strlen("HTTP/1.1"), " 200", 4) != 0)
        errx(1, "%s", link->room);
    const char *field = strcasestr(link->room, "content-length:");
    long size = field ? strtol(strchr(field, ':') + 1, NULL, 10) : 0;
    for (long left = size - (link->room + have - end - 4), more; left > 0; left -= more)
        if (!(more = (long)receive(link, 0)))
            errx(1, "a body was cut short");
    return size;
}

static void open_link(const struct load *load, struct link *link)
{
    struct sockaddr_in source = {.sin_family = AF_INET,
                                 .sin_port = 0,
                                 .sin_addr = {.s_addr = htonl(INADDR_LOOPBACK + link->source)}};

    link->fd = socket(AF_INET, SOCK_STREAM, 0);
    if (link->fd < 0)
        err(1, "socket");
    setsockopt(link->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(link->fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = 30},
               sizeof(struct timeval));
    if (link->source && bind(link->fd, (const struct sockaddr *)&source, sizeof(source)) != 0)
        err(1, "bind");
    if (connect(link->fd, (const struct sockaddr *)&load->server, sizeof(load->server)) != 0)
        err(1, "connect");
    if (load->connects &&
        ask(link, "CONNECT " HOST ":443 HTTP/1.1\r\nHost: " HOST ":443\r\n\r\n") < 0)
        errx(1, "CONNECT got no answer");
    if (load->tls && !((link->tls = SSL_new(load->tls)) && SSL_set_fd(link->tls, link->fd) &&
                       SSL_set_tlsext_host_name(link->tls, HOST) && SSL_connect(link->tls) == 1))
        errx(1, "the handshake failed");
}

static void close_link(struct link *link)
{
    if (link->tls)
        SSL_shutdown(link->tls);
    SSL_free(link->tls);
    close(link->fd);
    *link = (struct link){.fd = -1, .tls = NULL, .room = link->room, .source = link->source};
}

static void *work(void *context)
{
    struct load *load = context;
    struct link link = {.fd = -1,
                        .tls = NULL,
                        .room = malloc(ROOM),
                        .source = (uint32_t)(load->threads++ / EACH_SOURCE)};

    for (double began; link.room && (began = now()) < load->end;) {
        long size = link.fd < 0 ? -1 : ask(&link, load->request);
        if (size < 0) {
            close_link(&link);
            open_link(load, &link);
            size = ask(&link, load->request);
        }
        if (size <= 0)
            errx(1, "a new connection got no body");
        load->samples[load->count++ % MAX_SAMPLES] = (float)((now() - began) * 1e6);
        load->bytes += (size_t)size;
        if (load->is_fresh)
            close_link(&link);
    }
    close_link(&link);
    free(link.room);
    return NULL;
}

static int compare(const void *a, const void *b)
{
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

static bool has(char **words, const char *word)
{
    while (*words && strcmp(*words, word) != 0)
        words++;
    return *words;
}

int main(int count, char **words)
{
    static pthread_t threads[8192];
    static float samples[MAX_SAMPLES];
    size_t connections = count < 6 ? 0 : strtoul(words[4], NULL, 10);

    if (!connections || connections > sizeof(threads) / sizeof(threads[0]))
        errx(2, "see tests/bench/load.c");
    struct load load = {.server = {.sin_family = AF_INET,
                                   .sin_port = htons((uint16_t)strtoul(words[2], NULL, 10)),
                                   .sin_addr = {.s_addr = inet_addr(words[1])}},
                        .tls = has(words, "tls") ? SSL_CTX_new(TLS_client_method()) : NULL,
                        .connects = has(words, "connect"),
                        .is_fresh = has(words, "fresh"),
                        .samples = samples};
    if (load.tls) {
        SSL_CTX_set_min_proto_version(load.tls, TLS1_3_VERSION);
        SSL_CTX_set1_groups_list(load.tls, "P-256");
        SSL_CTX_set_read_ahead(load.tls, 1);
        SSL_CTX_set_default_read_buffer_len(load.tls, ROOM);
    }
    snprintf(load.request, sizeof(load.request),
             "GET %s%s HTTP/1.1\r\nHost: " HOST "\r\nUser-Agent: load\r\nAccept: */*\r\n\r\n",
             has(words, "absolute") ? "http://" HOST : "", words[3]);
    signal(SIGPIPE, SIG_IGN);
    double began = now();
    load.end = began + strtod(words[5], NULL);
    for (size_t i = 0; i < connections; i++)
        if (pthread_create(&threads[i], NULL, work, &load) != 0)
            errx(1, "cannot start a thread");
    for (size_t i = 0; i < connections; i++)
        pthread_join(threads[i], NULL);
    double seconds = now() - began;
    size_t kept = load.count < MAX_SAMPLES ? load.count : MAX_SAMPLES;
    qsort(samples, kept, sizeof(samples[0]), compare);
    printf("%zu %zu %f %f %f\n", load.count, load.bytes, seconds, samples[kept / 2],
           samples[kept * 99 / 100]);
    return 0;
}
