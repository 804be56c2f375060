#include "proxy/io/stream.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "base/memory.h"
#include "proxy/io/library_memory.h"

enum {
    TLS_RECORD_SIZE = 16 * 1024,
    NEW_TLS_MEMORY = 12 * 1024, /* about what SSL_new() allocates */
    BULK = 8 * 1024,
    MAX_SEALED = 1024 * 1024, /* more than we ever queue: a peer is provoking alerts, unread */
};

struct stream *stream_new(int fd, struct task *task)
{
    struct stream *stream = memory_new(sizeof(*stream));

    stream->fd = fd;
    watch_init(&stream->readable, task, fd, EV_READ);
    watch_init(&stream->writable, task, fd, EV_WRITE);
    stream->readable.fired = stream->writable.fired = true; /* try first, wait only on EAGAIN */
    return stream;
}

void stream_move(struct stream *stream, struct task *task)
{
    stream->readable.task = stream->writable.task = task;
}

size_t stream_memory(const struct stream *stream)
{
    return stream ? sizeof(*stream) + stream->in.capacity + stream->out.capacity +
                        stream->unread.capacity + stream->sealed.capacity +
                        (stream->tls_memory > 0 ? (size_t)stream->tls_memory : 0)
                  : 0;
}

void stream_free(struct stream *stream)
{
    if (!stream)
        return;
    watch_stop(&stream->readable);
    watch_stop(&stream->writable);
    if (stream->route.peer.family)
        LIST_REMOVE(stream, route.link);
    SSL_free(stream->tls);
    close(stream->fd);
    buffer_free(&stream->in);
    buffer_free(&stream->out);
    buffer_free(&stream->unread);
    buffer_free(&stream->sealed);
    free(stream);
}

void stream_reset_on_free(struct stream *stream)
{
    setsockopt(stream->fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1, .l_linger = 0},
               sizeof(struct linger));
}

bool stream_is_delivering(const struct stream *stream)
{
    struct tcp_info info = {0};

    getsockopt(stream->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)});
    return info.tcpi_state == TCP_FIN_WAIT1;
}

/* Whether the socket is worth reading now. */
static enum io before_read(const struct stream *stream)
{
    if (stream->read_state != IO_OK)
        return stream->read_state;
    return stream->readable.fired ? IO_OK : IO_WAIT;
}

static enum io after_read(struct stream *stream, ssize_t result, size_t *count)
{
    *count = result > 0 ? (size_t)result : 0;
    stream->received += *count;
    stream->is_bulk = *count >= BULK;
    if (result > 0 || (result < 0 && errno == EAGAIN)) {
        watch_arm(&stream->readable);
        return result > 0 ? IO_OK : IO_WAIT;
    }
    /*
     * A failed write uses up the socket's error, and what is left to read looks like a clean end.
     */
    if (result < 0)
        stream->problem = strerror(errno);
    stream->read_state = result < 0 || stream->was_reset ? IO_FAILED : IO_END;
    watch_stop(&stream->readable);
    return stream->read_state;
}

static size_t read_size(const struct stream *stream)
{
    return stream->readable.task->group->is_short_of_memory ? STREAM_SMALL_READ_SIZE
                                                            : STREAM_READ_SIZE;
}

static enum io receive(struct stream *stream, char *data, size_t size, size_t *count)
{
    enum io state = before_read(stream);

    size = size < read_size(stream) ? size : read_size(stream);
    return state == IO_OK ? after_read(stream, recv(stream->fd, data, size, 0), count) : state;
}

static enum io before_write(const struct stream *stream)
{
    if (stream->write_failed)
        return IO_FAILED;
    return stream->writable.fired ? IO_OK : IO_WAIT;
}

static enum io after_write(struct stream *stream, ssize_t result, size_t wanted, size_t *count)
{
    *count = result > 0 ? (size_t)result : 0;
    stream->sent += *count;
    if (result < 0 && errno != EAGAIN) {
        stream->was_reset = errno != EPIPE; /* which is for a reset that follows a clean end */
        stream->problem = strerror(errno);
        stream->write_failed = true;
        return IO_FAILED;
    }
    if (*count == wanted)
        return IO_OK;
    watch_arm(&stream->writable);
    return IO_WAIT;
}

/* Returns how much has gone. */
static size_t send_some(struct stream *stream, struct span data)
{
    size_t count = 0;

    if (data.length && before_write(stream) == IO_OK)
        after_write(stream, send(stream->fd, data.data, data.length, MSG_NOSIGNAL), data.length,
                    &count);
    return count;
}

static enum io transmit(struct stream *stream, struct buffer *buffer)
{
    buffer_consume(buffer, send_some(stream, buffer_span(buffer)));
    if (buffer_length(buffer) && !stream->write_failed)
        return IO_WAIT;
    buffer_free(buffer);
    return stream->write_failed ? IO_FAILED : IO_OK;
}

enum io stream_splice_in(struct stream *stream, int pipe, size_t limit, size_t *count)
{
    enum io state = before_read(stream);

    if (state != IO_OK)
        return state;
    ssize_t result = splice(stream->fd, NULL, pipe, NULL, limit, SPLICE_F_NONBLOCK);
    /* splice() stalls or ends at a mark of urgent data, which only a read steps over. */
    if (result == 0 || (result < 0 && errno == EAGAIN))
        return stream_fill(stream);
    return after_read(stream, result, count);
}

enum io stream_splice_out(struct stream *stream, int pipe, size_t *count)
{
    enum io state = before_write(stream);
    size_t sent = 0;

    if (state == IO_OK)
        state = after_write(stream, splice(pipe, NULL, stream->fd, NULL, *count, SPLICE_F_NONBLOCK),
                            *count, &sent);
    *count -= sent;
    return state;
}

/*
 * OpenSSL reads and writes through these. Its writes never block, and to it the socket never ends
 * or fails: we see that ourselves, and the other direction stays usable.
 */
static int bio_read(BIO *bio, char *data, size_t size, size_t *count)
{
    struct stream *stream = BIO_get_data(bio);
    struct span early = span_first(buffer_span(&stream->unread), size);

    BIO_clear_retry_flags(bio);
    if (early.length) {
        memcpy(data, early.data, *count = early.length);
        buffer_consume(&stream->unread, early.length);
        if (!buffer_length(&stream->unread))
            buffer_free(&stream->unread);
        return 1;
    }
    if (receive(stream, data, size, count) == IO_OK)
        return 1;
    BIO_set_retry_read(bio);
    return 0;
}

static int bio_write(BIO *bio, const char *data, size_t size, size_t *count)
{
    struct stream *stream = BIO_get_data(bio);

    if (buffer_length(&stream->sealed) > MAX_SEALED) {
        stream->write_failed = true;
        stream->read_state = IO_FAILED;
        return 0;
    }
    buffer_add(&stream->sealed, data, *count = size);
    return 1;
}

static long bio_control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio;
    (void)number;
    (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static BIO_METHOD *bio_method;

static void make_bio_method(void)
{
    bio_method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "stream");
    if (!bio_method || !BIO_meth_set_read_ex(bio_method, bio_read) ||
        !BIO_meth_set_write_ex(bio_method, bio_write) ||
        !BIO_meth_set_ctrl(bio_method, bio_control))
        abort();
}

void stream_start_tls(struct stream *stream, SSL *tls)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, make_bio_method);
    BIO *bio = BIO_new(bio_method);
    if (!bio)
        abort();
    BIO_set_data(bio, stream);
    SSL_set_bio(tls, bio, bio);
    SSL_set_read_ahead(tls, 1);
    stream->tls = tls;
    stream->tls_memory = NEW_TLS_MEMORY;
    stream->unread = stream->in;
    stream->in = (struct buffer){0};
}

/* Calls to OpenSSL stand between these two, so that what it allocates or frees is counted. */
static void begin_tls_call(struct stream *stream)
{
    SSL_set_default_read_buffer_len(stream->tls, read_size(stream));
    stream->tls_memory -= library_memory_of_openssl();
}

static void end_tls_call(struct stream *stream)
{
    stream->tls_memory += library_memory_of_openssl();
}

/* What a TLS call that did not succeed means. It leaves OpenSSL's error queue empty. */
static enum io tls_outcome(struct stream *stream, int result)
{
    int error = SSL_get_error(stream->tls, result);

    if (error == SSL_ERROR_WANT_READ && stream->read_state == IO_OK)
        return IO_WAIT;
    if (error == SSL_ERROR_WANT_READ)
        return stream->read_state == IO_END ? IO_CUT : IO_FAILED;
    if (error == SSL_ERROR_ZERO_RETURN)
        return IO_END;

    const char *reason = ERR_reason_error_string(ERR_peek_error());
    long verified = SSL_get_verify_result(stream->tls);
    stream->problem = verified != X509_V_OK ? X509_verify_cert_error_string(verified)
                      : reason              ? reason
                                            : "TLS error";
    ERR_clear_error();
    transmit(stream, &stream->sealed); /* the alert */
    stream->write_failed = true;
    return IO_FAILED;
}

enum io stream_handshake(struct stream *stream)
{
    begin_tls_call(stream);
    int result = SSL_do_handshake(stream->tls);
    end_tls_call(stream);
    enum io state = result == 1 ? IO_OK : tls_outcome(stream, result);

    if (transmit(stream, &stream->sealed) == IO_FAILED)
        return IO_FAILED;
    if (state == IO_END || state == IO_CUT)
        stream->problem = "the connection was closed";
    return state == IO_OK || state == IO_WAIT ? state : IO_FAILED;
}

bool stream_speaks_http2(const struct stream *stream)
{
    const unsigned char *name = NULL;
    unsigned length = 0;

    if (stream->tls)
        SSL_get0_alpn_selected(stream->tls, &name, &length);
    return span_is((struct span){.data = (const char *)name, .length = length}, "h2");
}

static enum io fill_tls(struct stream *stream)
{
    size_t total = 0, count = 0;

    begin_tls_call(stream);
    while (stream->tls_state == IO_OK && total < STREAM_READ_SIZE) {
        if (before_read(stream) == IO_WAIT && !buffer_length(&stream->unread) &&
            !SSL_has_pending(stream->tls))
            break;
        char *room = buffer_reserve(&stream->in, TLS_RECORD_SIZE);
        if (!SSL_read_ex(stream->tls, room, TLS_RECORD_SIZE, &count)) {
            enum io outcome = tls_outcome(stream, 0);
            stream->tls_state = outcome == IO_WAIT ? IO_OK : outcome;
            break;
        }
        buffer_commit(&stream->in, count);
        total += count;
    }
    end_tls_call(stream);
    if (total)
        return IO_OK;
    return stream->tls_state == IO_OK ? IO_WAIT : stream->tls_state;
}

static enum io fill_plain(struct stream *stream)
{
    static _Thread_local char scratch[STREAM_READ_SIZE];
    enum io state = before_read(stream);
    size_t count = 0;

    if (state != IO_OK)
        return state;
    /* Most reads are short, and a copy of them costs less than a large buffer for each stream. */
    char *room = stream->is_bulk ? buffer_reserve(&stream->in, sizeof(scratch)) : scratch;
    state = receive(stream, room, sizeof(scratch), &count);
    if (room == scratch)
        buffer_add(&stream->in, scratch, count);
    else
        buffer_commit(&stream->in, count);
    return state;
}

enum io stream_fill(struct stream *stream)
{
    enum io state = stream->tls ? fill_tls(stream) : fill_plain(stream);

    if (!buffer_length(&stream->in))
        buffer_free(&stream->in);
    return state;
}

static void seal(struct stream *stream, struct span clear)
{
    size_t count = 0;

    if (!clear.length || stream->write_failed)
        return;
    buffer_reserve(&stream->sealed, clear.length + clear.length / 64 + 64);
    begin_tls_call(stream);
    if (!SSL_write_ex(stream->tls, clear.data, clear.length, &count)) {
        tls_outcome(stream, 0);
        stream->write_failed = true;
    }
    end_tls_call(stream);
}

enum io stream_flush(struct stream *stream)
{
    if (!stream->tls)
        return transmit(stream, &stream->out);
    seal(stream, buffer_span(&stream->out));
    buffer_free(&stream->out);
    return transmit(stream, &stream->sealed);
}

void stream_add(struct stream *stream, struct span data)
{
    if (data.length < TLS_RECORD_SIZE || buffer_length(&stream->out))
        buffer_add_span(&stream->out, data);
    else if (stream->tls)
        seal(stream, data);
    else
        buffer_add_span(&stream->out, span_after(data, send_some(stream, data)));
}

size_t stream_backlog(const struct stream *stream)
{
    return buffer_length(&stream->out) + buffer_length(&stream->sealed);
}

bool stream_has_room(struct stream *stream)
{
    if (stream_backlog(stream) >= STREAM_MAX_BACKLOG)
        stream_flush(stream);
    return !stream->write_failed && stream_backlog(stream) < STREAM_MAX_BACKLOG;
}

enum io stream_finish(struct stream *stream, bool clean)
{
    enum io state = stream_flush(stream);

    if (state == IO_OK && clean && stream->tls && !stream->finished &&
        !(SSL_get_shutdown(stream->tls) & SSL_SENT_SHUTDOWN)) {
        if (SSL_shutdown(stream->tls) < 0)
            ERR_clear_error();
        state = stream_flush(stream);
    }
    if (state == IO_OK && !stream->finished) {
        shutdown(stream->fd, SHUT_WR);
        stream->finished = true;
    }
    return state;
}
