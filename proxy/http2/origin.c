/*
 * A connection carries one exchange at a time, as in HTTP/1.1. So one stalled stream holds up no
 * other, and every stream has its own checked address.
 *
 * While the request is being sent, the socket is always read, to hear the origin's windows, and a
 * small window of ours bounds what piles up. After that the window is wide, for distant origins,
 * and TCP holds them back: the socket is read only when all that came before has been taken.
 */
#include "proxy/http2/origin.h"

#include <stdlib.h>

#include "proxy/http1/write.h"
#include "proxy/http2/common.h"
#include "proxy/io/library_memory.h"
#include "proxy/request/exchange.h"

enum {
    SMALL_WINDOW = 256 * 1024,
    WIDE_WINDOW = 1 << 30,
    MAX_STREAM_ID = 1 << 30,
    MAX_INTERIMS = 16 /* wait for the client, in the room of one head; more are dropped */
};

struct interim {
    struct head head;
    struct arena arena;
};

/* One request and its response. */
struct h2_client_stream {
    int32_t id; /* 0 between exchanges */
    struct span method;
    struct buffer up, down, taken;
    const struct fields *trailers_up; /* set once the request's body has ended */

    struct h2_header_block block;
    struct arena block_arena, arena;
    struct interim *interims; /* room for MAX_INTERIMS, or NULL */
    size_t interim_count, interims_passed, interim_bytes;
    struct head response;
    struct fields trailers;
    bool has_response, has_sent_end, has_ended, is_closed;
    uint32_t error_code;
    const char *error;
};

struct http2_origin {
    nghttp2_session *session;
    ssize_t session_memory;
    struct h2_client_stream stream;
    bool is_broken, sent_goaway;
};

static void clear_interims(struct h2_client_stream *stream)
{
    while (stream->interim_count)
        arena_free(&stream->interims[--stream->interim_count].arena);
    stream->interims_passed = stream->interim_bytes = 0;
}

static void end_stream(struct h2_client_stream *stream)
{
    buffer_free(&stream->up);
    buffer_free(&stream->down);
    buffer_free(&stream->taken);
    arena_free(&stream->block_arena);
    clear_interims(stream);
    free(stream->interims);
    arena_free(&stream->arena);
    *stream = (struct h2_client_stream){0};
}

/* NULL unless the stream is the current one. */
static struct h2_client_stream *stream_for(void *context, int32_t id)
{
    struct http2_origin *origin = context;

    return id && id == origin->stream.id ? &origin->stream : NULL;
}

static int on_field(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                    size_t name_length, const uint8_t *value, size_t value_length, uint8_t flags,
                    void *context)
{
    struct h2_client_stream *stream = stream_for(context, frame->hd.stream_id);

    (void)session;
    return stream ? h2_header_block_add(
                        &stream->block, &stream->block_arena,
                        (struct span){.data = (const char *)name, .length = name_length},
                        (struct span){.data = (const char *)value, .length = value_length}, flags)
                  : 0;
}

static void keep_block(struct h2_client_stream *stream, struct arena *arena)
{
    arena_free(arena);
    *arena = stream->block_arena;
    stream->block_arena = (struct arena){0};
}

static void end_block(struct h2_client_stream *stream, bool ends)
{
    struct http_error error =
        stream->has_response ? stream->block.error
                             : h2_header_block_end_response(&stream->block, stream->method, ends);

    if (error.status) {
        stream->error = error.text;
    } else if (stream->has_response) {
        stream->trailers = stream->block.head.fields;
    } else if (stream->block.head.status >= 200) {
        stream->response = stream->block.head;
        stream->has_response = true;
        keep_block(stream, &stream->arena);
    } else if (stream->interim_count < MAX_INTERIMS &&
               stream->interim_bytes + stream->block.head.size <= HTTP_MAX_HEAD) {
        if (!stream->interims)
            stream->interims = memory_new(MAX_INTERIMS * sizeof(*stream->interims));
        struct interim *interim = &stream->interims[stream->interim_count++];
        interim->head = stream->block.head;
        stream->interim_bytes += interim->head.size;
        keep_block(stream, &interim->arena);
    } else {
        arena_free(&stream->block_arena);
    }
    stream->block = (struct h2_header_block){0};
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    struct h2_client_stream *stream = stream_for(context, frame->hd.stream_id);
    bool ends = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;

    (void)session;
    ((struct http2_origin *)context)->sent_goaway |= frame->hd.type == NGHTTP2_GOAWAY;
    if (stream && frame->hd.type == NGHTTP2_HEADERS)
        end_block(stream, ends);
    if (stream && frame_is_message(frame))
        stream->has_ended = ends;
    return 0;
}

static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    struct h2_client_stream *stream = stream_for(context, frame->hd.stream_id);

    (void)session;
    if (stream && frame_is_message(frame))
        stream->has_sent_end = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *data,
                   size_t length, void *context)
{
    struct h2_client_stream *stream = stream_for(context, id);

    (void)flags;
    if (stream && stream->response.framing != FRAMING_NONE)
        buffer_add(&stream->down, data, length);
    else
        nghttp2_session_consume(session, id, length);
    return 0;
}

static int on_close(nghttp2_session *session, int32_t id, uint32_t error_code, void *context)
{
    struct h2_client_stream *stream = stream_for(context, id);

    (void)session;
    if (stream) {
        stream->is_closed = true;
        stream->error_code = error_code;
    }
    return 0;
}

static ssize_t provide(nghttp2_session *session, int32_t id, uint8_t *out, size_t room,
                       uint32_t *flags, nghttp2_data_source *source, void *context)
{
    struct h2_client_stream *stream = stream_for(context, id);

    (void)source;
    if (!stream)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    struct span pending = buffer_span(&stream->up);
    ssize_t count = session_provide(session, id, &pending, stream->trailers_up, out, room, flags);
    buffer_consume(&stream->up, count > 0 ? (size_t)count : 0);
    return count;
}

static struct http2_origin *origin_new(void)
{
    static const nghttp2_settings_entry settings[] = {
        {.settings_id = NGHTTP2_SETTINGS_ENABLE_PUSH, .value = 0},
        {.settings_id = NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, .value = SMALL_WINDOW}};
    struct http2_origin *origin = memory_new(sizeof(*origin));
    nghttp2_session_callbacks *callbacks = session_new_callbacks();
    nghttp2_option *options = session_new_options();
    nghttp2_mem allocator = library_memory_for_nghttp2(&origin->session_memory);

    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_field);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    if (nghttp2_session_client_new3(&origin->session, callbacks, origin, options, &allocator) != 0)
        abort();
    nghttp2_session_callbacks_del(callbacks);
    nghttp2_option_del(options);
    nghttp2_submit_settings(origin->session, NGHTTP2_FLAG_NONE, settings, COUNT(settings));
    nghttp2_session_set_local_window_size(origin->session, NGHTTP2_FLAG_NONE, 0, WIDE_WINDOW);
    return origin;
}

void http2_origin_goaway(struct http2_origin *origin, struct conn *conn)
{
    if (!origin->is_broken && (!origin->stream.id || origin->stream.is_closed) &&
        nghttp2_session_terminate_session(origin->session, NGHTTP2_NO_ERROR) == 0)
        session_drain(origin->session, conn);
}

size_t http2_origin_memory(const struct http2_origin *origin)
{
    if (!origin)
        return 0;
    const struct h2_client_stream *stream = &origin->stream;
    size_t bytes = sizeof(*origin) + (size_t)origin->session_memory + stream->up.capacity +
                   stream->down.capacity + stream->taken.capacity +
                   arena_memory(&stream->block_arena) + arena_memory(&stream->arena);

    for (size_t i = 0; i < stream->interim_count; i++)
        bytes += sizeof(struct interim) + arena_memory(&stream->interims[i].arena);
    return bytes;
}

void http2_origin_free(struct http2_origin *origin)
{
    if (!origin)
        return;
    nghttp2_session_del(origin->session);
    end_stream(&origin->stream);
    free(origin);
}

/* Reads once, and sends what that streams for. */
static enum io pump(struct http2_origin *origin, struct conn *conn)
{
    enum io state = origin->is_broken ? IO_FAILED : conn_fill(conn);

    if (state == IO_OK)
        origin->is_broken = !session_feed(origin->session, conn) ||
                            !session_drain(origin->session, conn) ||
                            !nghttp2_session_want_read(origin->session);
    conn_flush(conn);
    return state;
}

bool http2_origin_idle(struct http2_origin *origin, struct conn *conn)
{
    enum io state = IO_OK;

    end_stream(&origin->stream);
    while (state == IO_OK)
        state = pump(origin, conn);
    return state == IO_WAIT && !origin->sent_goaway &&
           nghttp2_session_get_next_stream_id(origin->session) < MAX_STREAM_ID;
}

static void send_head(struct exchange *exchange)
{
    struct upstream *upstream = &exchange->connector.upstream;
    const struct head *head = exchange->head;
    const struct url *url = &exchange->request->url;
    struct h2_nv_list fields = {0};
    char authority[AUTHORITY_TEXT];
    uint64_t forwards = 0;
    bool counts_down = http_max_forwards(head, &forwards);

    if (!upstream->http2)
        upstream->http2 = origin_new();
    h2_nv_list_add(&fields, ":method", head->method);
    h2_nv_list_add(&fields, ":scheme", span_of("https"));
    h2_nv_list_add(&fields, ":authority", span_of(http_authority(url, authority)));
    h2_nv_list_add(&fields, ":path",
                   span_of(arena_format(&fields.arena, "%.*s%.*s", SPAN_ARGS(url->path),
                                        SPAN_ARGS(url->query))));
    h2_nv_list_add_fields(&fields, &head->fields, counts_down ? FIELD_MAX_FORWARDS : FIELD_HOST);
    if (counts_down)
        h2_nv_list_add(
            &fields, "max-forwards",
            span_of(arena_format(&fields.arena, "%llu", (unsigned long long)forwards - 1)));
    if (fields_mention(&head->fields, "TE", "trailers")) /* gRPC insists on it */
        h2_nv_list_add(&fields, "te", span_of("trailers"));
    h2_nv_list_end_head(&fields, head);

    struct h2_client_stream *stream = &upstream->http2->stream;
    stream->method = head->method;
    stream->id = nghttp2_submit_request(
        upstream->http2->session, NULL, fields.items, fields.count,
        head->framing == FRAMING_NONE ? NULL : &(nghttp2_data_provider){.read_callback = provide},
        NULL);
    stream->is_closed = stream->id < 0;
    arena_free(&fields.arena);
}

static enum io flush(struct exchange *exchange)
{
    struct http2_origin *origin = exchange->connector.upstream.http2;
    struct conn *conn = exchange->connector.upstream.conn;
    struct h2_client_stream *stream = &origin->stream;

    if (!stream->has_sent_end && exchange->head->framing != FRAMING_NONE) {
        enum io reading = pump(origin, conn);
        origin->is_broken |= reading != IO_OK && reading != IO_WAIT;
        if (reading == IO_OK)
            task_wake(exchange->request->task);
    }
    origin->is_broken = origin->is_broken || !session_drain(origin->session, conn);
    enum io state = conn_flush(conn);
    if (state == IO_FAILED || stream->has_sent_end)
        return state;
    return origin->is_broken || stream->is_closed ? IO_FAILED : IO_WAIT;
}

static bool has_room(struct exchange *exchange)
{
    const struct buffer *up = &exchange->connector.upstream.http2->stream.up;

    if (buffer_length(up) >= CONN_MAX_BACKLOG)
        flush(exchange);
    return buffer_length(up) < CONN_MAX_BACKLOG;
}

static void send_data(struct exchange *exchange, struct span data)
{
    struct http2_origin *origin = exchange->connector.upstream.http2;

    buffer_add_span(&origin->stream.up, data);
    nghttp2_session_resume_data(origin->session, origin->stream.id);
}

/* The trailers last as long as the request. */
static void send_end(struct exchange *exchange, const struct fields *trailers)
{
    exchange->connector.upstream.http2->stream.trailers_up = trailers;
    send_data(exchange, (struct span){0});
}

/* HTTP/2 has no such thing, and over TLS it nearly always means that the client has given up. */
static void half_close(struct exchange *exchange, bool clean)
{
    (void)clean;
    if (exchange->state != ENDED)
        exchange_fail(exchange, REASON_CLIENT_CLOSED, NULL);
}

/* Hands over what has come, in a buffer that later reads leave alone. */
static struct span take_data(struct http2_origin *origin, struct conn *conn)
{
    struct h2_client_stream *stream = &origin->stream;

    buffer_free(&stream->taken);
    stream->taken = stream->down;
    stream->down = (struct buffer){0};
    if (!buffer_length(&stream->taken))
        return (struct span){0};
    nghttp2_session_consume(origin->session, stream->id, buffer_length(&stream->taken));
    if (stream->has_sent_end)
        nghttp2_session_set_local_window_size(origin->session, NGHTTP2_FLAG_NONE, stream->id,
                                              WIDE_WINDOW);
    origin->is_broken = origin->is_broken || !session_drain(origin->session, conn);
    conn_flush(conn);
    return buffer_span(&stream->taken);
}

/* With these two codes the origin promises that it has done nothing, so any method may go again. */
static enum response_event on_reset(struct exchange *exchange, uint32_t error_code)
{
    if ((error_code == NGHTTP2_REFUSED_STREAM || error_code == NGHTTP2_HTTP_1_1_REQUIRED) &&
        !exchange->stream_refused && exchange->state == AWAITING_HEAD &&
        exchange->head->framing == FRAMING_NONE) {
        exchange->may_retry = exchange->stream_refused = true;
        exchange->needs_http1 = error_code == NGHTTP2_HTTP_1_1_REQUIRED;
    }
    return exchange_lose_origin(exchange, arena_format(&exchange->request->arena,
                                                       "it reset the HTTP/2 stream with %s",
                                                       nghttp2_http2_strerror(error_code)));
}

static enum response_event next_event(struct exchange *exchange, struct h2_client_stream *stream,
                                      struct span *data)
{
    exchange->may_retry &= !stream->interim_count && !stream->has_response;
    if (stream->error)
        return exchange_fail(exchange, REASON_BAD_RESPONSE, stream->error);
    if (stream->interims_passed < stream->interim_count) {
        exchange->response = stream->interims[stream->interims_passed++].head;
        return RESPONSE_INTERIM;
    }
    clear_interims(stream);
    if (stream->has_response && exchange->state == AWAITING_HEAD) {
        exchange->response = stream->response;
        return RESPONSE_HEAD;
    }
    *data = take_data(exchange->connector.upstream.http2, exchange->connector.upstream.conn);
    exchange->body.trailers = stream->trailers;
    return data->length ? RESPONSE_DATA : stream->has_ended ? RESPONSE_END : RESPONSE_WAIT;
}

static enum response_event receive(struct exchange *exchange, struct span *data)
{
    struct http2_origin *origin = exchange->connector.upstream.http2;
    struct conn *conn = exchange->connector.upstream.conn;
    struct h2_client_stream *stream = &origin->stream;
    enum io state = IO_OK;

    while (state == IO_OK) {
        enum response_event event = next_event(exchange, stream, data);
        if (event != RESPONSE_WAIT)
            return event;
        if (stream->is_closed)
            return on_reset(exchange, stream->error_code);
        size_t unsent = buffer_length(&stream->up);
        state = pump(origin, conn);
        if (buffer_length(&stream->up) < unsent) /* a window has opened */
            task_wake(exchange->request->task);
    }
    return state == IO_WAIT ? RESPONSE_WAIT : exchange_lose_origin(exchange, conn->problem);
}

const struct backend_ops HTTP2_BACKEND = {.send_head = send_head,
                                          .has_room = has_room,
                                          .send = send_data,
                                          .send_end = send_end,
                                          .half_close = half_close,
                                          .flush = flush,
                                          .receive = receive};
