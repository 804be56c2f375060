/*
 * A TCP connection, with TLS or without, and its buffers.
 *
 * Every call that returns IO_WAIT has arranged for the stream's task to be woken. A socket is read
 * at most once a turn of the loop, so no peer can keep a worker to itself. The buffers exist only
 * while they hold something.
 */
#pragma once

#include <openssl/types.h>

#include "base/address.h"
#include "base/buffer.h"
#include "proxy/io/loop.h"

enum {
    STREAM_READ_SIZE = 64 * 1024,
    STREAM_SMALL_READ_SIZE = 4 * 1024, /* while its sandbox is short of memory */
    STREAM_MAX_BACKLOG = 32 * 1024,    /* with more than this unsent, stream_has_room() says no */
};

enum io {
    IO_OK,
    IO_WAIT,
    IO_END,    /* the peer has finished sending */
    IO_CUT,    /* the same, but without TLS's close_notify: it may be a truncation */
    IO_FAILED, /* `problem` says why */
};

/* Kept by proxy/upstream/route_monitor.h, for a connection to an origin. Otherwise all zero. */
struct stream_route {
    struct address peer, source; /* the source is the kernel's choice at the last check */
    bool is_in_doubt, is_broken;
    int64_t probed_since; /* or 0 */
    LIST_ENTRY(stream) link;
};

struct stream {
    int fd;
    struct buffer in, out;   /* in the clear */
    uint64_t received, sent; /* on the socket */
    const char *problem;

    struct watch readable, writable;
    enum io read_state; /* of the socket: IO_OK until it has ended or failed */
    bool write_failed, was_reset, finished;
    bool is_bulk; /* the last read was large */
    struct stream_route route;

    SSL *tls;
    enum io tls_state;
    ssize_t tls_memory;   /* what OpenSSL holds for it */
    struct buffer unread; /* TLS bytes that were read before TLS began */
    struct buffer sealed; /* TLS bytes to send */
};

/* Takes over `fd`, a non-blocking socket. */
struct stream *stream_new(int fd, struct task *task);
void stream_move(struct stream *stream, struct task *task);
/* The bytes that it holds. NULL is fine. */
size_t stream_memory(const struct stream *stream);
/* NULL is fine. Whatever is unsent is dropped. */
void stream_free(struct stream *stream);
/* Makes stream_free() send a reset, so that the peer cannot take the end for a clean one. */
void stream_reset_on_free(struct stream *stream);

/* Adds to `in`, which invalidates spans into it. */
enum io stream_fill(struct stream *stream);
/* As if it were added to `out`, but much at once is sealed or sent without that copy. */
void stream_add(struct stream *stream, struct span data);
/* Sends `out`. IO_OK once all of it has gone. */
enum io stream_flush(struct stream *stream);
/*
 * Whether more may be added to `out`. If not, the task is woken later, unless writing has failed.
 */
bool stream_has_room(struct stream *stream);
/* The bytes that wait to be sent. */
size_t stream_backlog(const struct stream *stream);
/* Flushes, and ends this direction. Unless `clean`, TLS gets no close_notify. */
enum io stream_finish(struct stream *stream, bool clean);

/* After stream_finish(): whether the peer has yet to acknowledge what was sent. */
bool stream_is_delivering(const struct stream *stream);

/* Takes over `tls`. What is in `in` is taken as the start of the handshake. */
void stream_start_tls(struct stream *stream, SSL *tls);
enum io stream_handshake(struct stream *stream);
/* Whether the handshake has chosen HTTP/2. */
bool stream_speaks_http2(const struct stream *stream);

/* For plain streams with empty buffers: move bytes to and from a pipe without copying them. */
enum io stream_splice_in(struct stream *stream, int pipe, size_t limit, size_t *count);
/* Lowers `*count` by what was sent. */
enum io stream_splice_out(struct stream *stream, int pipe, size_t *count);
