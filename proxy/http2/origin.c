/*
 * Speaks HTTP/2 for the origin backend.
 *
 * A connection carries one exchange at a time, as in HTTP/1.1. So one stalled stream holds up no
 * other, and every stream has its own checked address.
 *
 * While the request is being sent, the socket is always read, to get the origin's WINDOW_UPDATE
 * frames. A small receive window bounds what piles up meanwhile. After that the window is wide, for
 * distant origins, and TCP gives the back-pressure: the socket is read only once the client has
 * taken all earlier data.
 */
#include <stdlib.h>

#include "proxy/http1/write.h"
#include "proxy/http2/headers.h"
#include "proxy/http2/session.h"
#include "proxy/io/library_memory.h"
#include "proxy/upstream/origin.h"

enum {
    SMALL_WINDOW = 256 * 1024,
    WIDE_WINDOW = 1 << 30,
    MAX_STREAM_ID = 1 << 30,
    MAX_INTERIMS = 16 /* queued 1xx heads, of HTTP_MAX_HEAD bytes in all; more are dropped */
};

struct interim {
    struct head head;
    struct arena arena;
};

/* One request and its response. */
struct h2_client_stream {
    int32_t id; /* 0 between exchanges */
    struct span method;
    struct buffer request_body, response_body; /* the bytes that are not yet passed on */
    struct buffer returned_data; /* what receive() last returned, which its caller still uses */
    const struct fields *request_trailers; /* set once the request's body has ended */

    struct h2_header_block block; /* the one being received */
    struct arena block_arena, arena;
    struct interim *interims; /* room for MAX_INTERIMS, or NULL */
    size_t interim_count, interims_passed, interim_bytes;
    struct head response;
    struct fields trailers;
    bool has_response, has_sent_end, has_received_end, is_closed;
    uint32_t error_code;
    const char *error;
};

struct h2_connection {
    struct upstream_session base; /* first, so that a pointer to it can be cast */
    nghttp2_session *session;
    ssize_t session_memory;
    struct h2_client_stream stream;
    bool is_broken, has_received_goaway;
};

static void clear_interims(struct h2_client_stream *stream)
{
    while (stream->interim_count)
        arena_free(&stream->interims[--stream->interim_count].arena);
    stream->interims_passed = stream->interim_bytes = 0;
}

static void end_stream(struct h2_client_stream *stream)
{
    buffer_free(&stream->request_body);
    buffer_free(&stream->response_body);
    buffer_free(&stream->returned_data);
    arena_free(&stream->block_arena);
    clear_interims(stream);
    free(stream->interims);
    arena_free(&stream->arena);
    *stream = (struct h2_client_stream){0};
}

/* NULL unless the stream is the current one. */
static struct h2_client_stream *find_stream(void *context, int32_t id)
{
    struct h2_connection *h2 = context;

    return id && id == h2->stream.id ? &h2->stream : NULL;
}

static int on_field(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                    size_t name_length, const uint8_t *value, size_t value_length, uint8_t flags,
                    void *context)
{
    struct h2_client_stream *stream = find_stream(context, frame->hd.stream_id);

    (void)session;
    return stream ? h2_header_block_add(
                        &stream->block, &stream->block_arena,
                        (struct span){.data = (const char *)name, .length = name_length},
                        (struct span){.data = (const char *)value, .length = value_length}, flags)
                  : 0;
}

static void move_block_arena(struct h2_client_stream *stream, struct arena *arena)
{
    arena_free(arena);
    *arena = stream->block_arena;
    stream->block_arena = (struct arena){0};
}

static void end_block(struct h2_client_stream *stream, bool ends_stream)
{
    struct http_error error =
        stream->has_response
            ? stream->block.error
            : h2_header_block_end_response(&stream->block, stream->method, ends_stream);

    if (error.status) {
        stream->error = error.text;
    } else if (stream->has_response) {
        stream->trailers = stream->block.head.fields;
    } else if (stream->block.head.status >= 200) {
        stream->response = stream->block.head;
        stream->has_response = true;
        move_block_arena(stream, &stream->arena);
    } else if (stream->interim_count < MAX_INTERIMS &&
               stream->interim_bytes + stream->block.head.size <= HTTP_MAX_HEAD) {
        if (!stream->interims)
            stream->interims = memory_new(MAX_INTERIMS * sizeof(*stream->interims));
        struct interim *interim = &stream->interims[stream->interim_count++];
        interim->head = stream->block.head;
        stream->interim_bytes += interim->head.size;
        move_block_arena(stream, &interim->arena);
    } else {
        arena_free(&stream->block_arena);
    }
    stream->block = (struct h2_header_block){0};
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    struct h2_client_stream *stream = find_stream(context, frame->hd.stream_id);
    bool ends_stream = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;

    (void)session;
    ((struct h2_connection *)context)->has_received_goaway |= frame->hd.type == NGHTTP2_GOAWAY;
    if (stream && frame->hd.type == NGHTTP2_HEADERS)
        end_block(stream, ends_stream);
    if (stream && h2_is_headers_or_data(frame))
        stream->has_received_end = ends_stream;
    return 0;
}

static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    struct h2_client_stream *stream = find_stream(context, frame->hd.stream_id);

    (void)session;
    if (stream && h2_is_headers_or_data(frame))
        stream->has_sent_end = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *data,
                   size_t length, void *context)
{
    struct h2_client_stream *stream = find_stream(context, id);

    (void)flags;
    if (stream && stream->response.framing != FRAMING_NONE)
        buffer_add(&stream->response_body, data, length);
    else
        nghttp2_session_consume(session, id, length);
    return 0;
}

static int on_close(nghttp2_session *session, int32_t id, uint32_t error_code, void *context)
{
    struct h2_client_stream *stream = find_stream(context, id);

    (void)session;
    if (stream) {
        stream->is_closed = true;
        stream->error_code = error_code;
    }
    return 0;
}

static ssize_t provide_body(nghttp2_session *session, int32_t id, uint8_t *out, size_t room,
                            uint32_t *flags, nghttp2_data_source *source, void *context)
{
    struct h2_client_stream *stream = find_stream(context, id);

    (void)source;
    if (!stream)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    struct span pending = buffer_span(&stream->request_body);
    ssize_t count =
        h2_session_provide_body(session, id, &pending, stream->request_trailers, out, room, flags);
    buffer_consume(&stream->request_body, count > 0 ? (size_t)count : 0);
    return count;
}

static void send_goaway(struct upstream_session *base, struct conn *conn)
{
    struct h2_connection *h2 = (struct h2_connection *)base;

    if (!h2->is_broken && (!h2->stream.id || h2->stream.is_closed) &&
        nghttp2_session_terminate_session(h2->session, NGHTTP2_NO_ERROR) == 0)
        h2_session_send(h2->session, conn);
}

static size_t connection_memory(const struct upstream_session *base)
{
    const struct h2_connection *h2 = (const struct h2_connection *)base;
    const struct h2_client_stream *stream = &h2->stream;
    size_t bytes = sizeof(*h2) + (size_t)h2->session_memory + stream->request_body.capacity +
                   stream->response_body.capacity + stream->returned_data.capacity +
                   arena_memory(&stream->block_arena) + arena_memory(&stream->arena);

    for (size_t i = 0; i < stream->interim_count; i++)
        bytes += sizeof(struct interim) + arena_memory(&stream->interims[i].arena);
    return bytes;
}

static void free_connection(struct upstream_session *base)
{
    struct h2_connection *h2 = (struct h2_connection *)base;

    nghttp2_session_del(h2->session);
    end_stream(&h2->stream);
    free(h2);
}

/* Reads from the socket once, and sends the frames that answer what was read. */
static enum io read_frames(struct h2_connection *h2, struct conn *conn)
{
    enum io state = h2->is_broken ? IO_FAILED : conn_fill(conn);

    if (state == IO_OK)
        h2->is_broken = !h2_session_receive(h2->session, conn) ||
                        !h2_session_send(h2->session, conn) ||
                        !nghttp2_session_want_read(h2->session);
    conn_flush(conn);
    return state;
}

static bool check_idle(struct upstream_session *base, struct conn *conn)
{
    struct h2_connection *h2 = (struct h2_connection *)base;
    enum io state = IO_OK;

    end_stream(&h2->stream);
    while (state == IO_OK)
        state = read_frames(h2, conn);
    return state == IO_WAIT && !h2->has_received_goaway &&
           nghttp2_session_get_next_stream_id(h2->session) < MAX_STREAM_ID;
}

static struct h2_connection *connection_new(void)
{
    static const nghttp2_settings_entry settings[] = {
        {.settings_id = NGHTTP2_SETTINGS_ENABLE_PUSH, .value = 0},
        {.settings_id = NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, .value = SMALL_WINDOW}};
    static const struct upstream_session base = {.check_idle = check_idle,
                                                 .say_goodbye = send_goaway,
                                                 .memory = connection_memory,
                                                 .free = free_connection};
    struct h2_connection *h2 = memory_new(sizeof(*h2));
    nghttp2_session_callbacks *callbacks = h2_session_new_callbacks();
    nghttp2_option *options = h2_session_new_options();
    nghttp2_mem allocator = library_memory_for_nghttp2(&h2->session_memory);

    h2->base = base;
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_field);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    if (nghttp2_session_client_new3(&h2->session, callbacks, h2, options, &allocator) != 0)
        abort();
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_option_del(options);
    nghttp2_submit_settings(h2->session, NGHTTP2_FLAG_NONE, settings, COUNT(settings));
    nghttp2_session_set_local_window_size(h2->session, NGHTTP2_FLAG_NONE, 0, WIDE_WINDOW);
    return h2;
}

static struct h2_connection *connection_of(const struct origin *origin)
{
    return (struct h2_connection *)origin->connector.upstream.session;
}

static void send_head(struct origin *origin)
{
    struct upstream *upstream = &origin->connector.upstream;
    const struct head *head = origin->head;
    const struct url *url = &origin->exchange->request->url;
    struct h2_nv_list fields = {0};
    char authority[AUTHORITY_TEXT];
    uint64_t forwards = 0;
    bool has_max_forwards = http_max_forwards(head, &forwards);

    if (!upstream->session)
        upstream->session = &connection_new()->base;
    h2_nv_list_add(&fields, ":method", head->method);
    h2_nv_list_add(&fields, ":scheme", span_of("https"));
    h2_nv_list_add(&fields, ":authority", span_of(http_authority(url, authority)));
    h2_nv_list_add(&fields, ":path",
                   span_of(arena_format(&fields.arena, "%.*s%.*s", SPAN_ARGS(url->path),
                                        SPAN_ARGS(url->query))));
    h2_nv_list_add_fields(&fields, &head->fields,
                          has_max_forwards ? FIELD_MAX_FORWARDS : FIELD_HOST);
    if (has_max_forwards)
        h2_nv_list_add(
            &fields, "max-forwards",
            span_of(arena_format(&fields.arena, "%llu", (unsigned long long)forwards - 1)));
    if (fields_mention(&head->fields, "TE", "trailers")) /* gRPC requires it */
        h2_nv_list_add(&fields, "te", span_of("trailers"));
    h2_nv_list_end_head(&fields, head);

    struct h2_client_stream *stream = &connection_of(origin)->stream;
    stream->method = head->method;
    stream->id = nghttp2_submit_request(
        connection_of(origin)->session, NULL, fields.items, fields.count,
        head->framing == FRAMING_NONE ? NULL
                                      : &(nghttp2_data_provider){.read_callback = provide_body},
        NULL);
    stream->is_closed = stream->id < 0;
    arena_free(&fields.arena);
}

static enum io flush(struct origin *origin)
{
    struct h2_connection *h2 = connection_of(origin);
    struct conn *conn = origin->connector.upstream.conn;
    struct h2_client_stream *stream = &h2->stream;

    if (!stream->has_sent_end && origin->head->framing != FRAMING_NONE) {
        enum io reading = read_frames(h2, conn);
        h2->is_broken |= reading != IO_OK && reading != IO_WAIT;
        if (reading == IO_OK)
            task_wake(origin->exchange->request->task);
    }
    h2->is_broken = h2->is_broken || !h2_session_send(h2->session, conn);
    enum io state = conn_flush(conn);
    if (state == IO_FAILED || stream->has_sent_end)
        return state;
    return h2->is_broken || stream->is_closed ? IO_FAILED : IO_WAIT;
}

static bool has_room(struct origin *origin)
{
    const struct buffer *body = &connection_of(origin)->stream.request_body;

    if (buffer_length(body) >= CONN_MAX_BACKLOG)
        flush(origin);
    return buffer_length(body) < CONN_MAX_BACKLOG;
}

static void send_data(struct origin *origin, struct span data)
{
    struct h2_connection *h2 = connection_of(origin);

    buffer_add_span(&h2->stream.request_body, data);
    nghttp2_session_resume_data(h2->session, h2->stream.id);
}

/* The trailers last as long as the request. */
static void send_end(struct origin *origin, const struct fields *trailers)
{
    connection_of(origin)->stream.request_trailers = trailers;
    send_data(origin, (struct span){0});
}

/* HTTP/2 cannot pass a half-close on. Over TLS it nearly always means the client has given up. */
static void half_close(struct origin *origin, bool clean)
{
    (void)clean;
    if (!origin->exchange->has_ended)
        exchange_fail(origin->exchange, REASON_CLIENT_CLOSED, NULL);
}

/* Returns the body bytes received so far, in a buffer that later reads leave alone. */
static struct span take_data(struct h2_connection *h2, struct conn *conn)
{
    struct h2_client_stream *stream = &h2->stream;

    buffer_free(&stream->returned_data);
    stream->returned_data = stream->response_body;
    stream->response_body = (struct buffer){0};
    if (!buffer_length(&stream->returned_data))
        return (struct span){0};
    nghttp2_session_consume(h2->session, stream->id, buffer_length(&stream->returned_data));
    if (stream->has_sent_end)
        nghttp2_session_set_local_window_size(h2->session, NGHTTP2_FLAG_NONE, stream->id,
                                              WIDE_WINDOW);
    h2->is_broken = h2->is_broken || !h2_session_send(h2->session, conn);
    conn_flush(conn);
    return buffer_span(&stream->returned_data);
}

/* These two codes mean that the origin has not processed the request, so any method is retried. */
static enum response_event on_reset(struct origin *origin, uint32_t error_code)
{
    if ((error_code == NGHTTP2_REFUSED_STREAM || error_code == NGHTTP2_HTTP_1_1_REQUIRED) &&
        !origin->was_stream_refused && origin->state == ORIGIN_AWAITING_HEAD &&
        origin->head->framing == FRAMING_NONE) {
        origin->may_retry = origin->was_stream_refused = true;
        origin->needs_http1 = error_code == NGHTTP2_HTTP_1_1_REQUIRED;
    }
    return origin_lose_connection(origin, arena_format(&origin->exchange->request->arena,
                                                       "it reset the HTTP/2 stream with %s",
                                                       nghttp2_http2_strerror(error_code)));
}

static enum response_event next_event(struct origin *origin, struct h2_client_stream *stream,
                                      struct span *data)
{
    origin->may_retry &= !stream->interim_count && !stream->has_response;
    if (stream->error)
        return exchange_fail(origin->exchange, REASON_BAD_RESPONSE, stream->error);
    if (stream->interims_passed < stream->interim_count) {
        origin->exchange->response = stream->interims[stream->interims_passed++].head;
        return RESPONSE_INTERIM;
    }
    clear_interims(stream);
    if (stream->has_response && origin->state == ORIGIN_AWAITING_HEAD) {
        origin->exchange->response = stream->response;
        return RESPONSE_HEAD;
    }
    *data = take_data(connection_of(origin), origin->connector.upstream.conn);
    origin->exchange->trailers = stream->trailers;
    return data->length ? RESPONSE_DATA : stream->has_received_end ? RESPONSE_END : RESPONSE_WAIT;
}

static enum response_event receive(struct origin *origin, struct span *data)
{
    struct h2_connection *h2 = connection_of(origin);
    struct conn *conn = origin->connector.upstream.conn;
    struct h2_client_stream *stream = &h2->stream;
    enum io state = IO_OK;

    while (state == IO_OK) {
        enum response_event event = next_event(origin, stream, data);
        if (event != RESPONSE_WAIT)
            return event;
        if (stream->is_closed)
            return on_reset(origin, stream->error_code);
        size_t unsent = buffer_length(&stream->request_body);
        state = read_frames(h2, conn);
        if (buffer_length(&stream->request_body) < unsent) /* a window has opened */
            task_wake(origin->exchange->request->task);
    }
    return state == IO_WAIT ? RESPONSE_WAIT : origin_lose_connection(origin, conn->problem);
}

const struct origin_protocol HTTP2_PROTOCOL = {.send_head = send_head,
                                               .has_room = has_room,
                                               .send = send_data,
                                               .send_end = send_end,
                                               .half_close = half_close,
                                               .flush = flush,
                                               .receive = receive};
