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

#include "proxy/exchange.h"
#include "proxy/http/write.h"
#include "proxy/http2/common.h"
#include "proxy/io/library_memory.h"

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
struct trip {
    int32_t id; /* 0 between exchanges */
    struct span method;
    struct buffer up, down, taken;
    const struct fields *trailers_up; /* set once the request's body has ended */

    struct collector block;
    struct arena block_arena, arena;
    struct interim *interims; /* room for MAX_INTERIMS, or NULL */
    size_t interim_count, interims_passed, interim_bytes;
    struct head response;
    struct fields trailers;
    bool has_response, has_sent_end, has_ended, is_closed;
    uint32_t error;
    const char *flaw;
};

struct http2_origin {
    nghttp2_session *session;
    ssize_t session_memory;
    struct trip trip;
    bool is_broken, said_goodbye;
};

static void clear_interims(struct trip *trip)
{
    while (trip->interim_count)
        arena_free(&trip->interims[--trip->interim_count].arena);
    trip->interims_passed = trip->interim_bytes = 0;
}

static void end_trip(struct trip *trip)
{
    buffer_free(&trip->up);
    buffer_free(&trip->down);
    buffer_free(&trip->taken);
    arena_free(&trip->block_arena);
    clear_interims(trip);
    free(trip->interims);
    arena_free(&trip->arena);
    *trip = (struct trip){0};
}

/* NULL unless the stream is the current one. */
static struct trip *trip_for(void *context, int32_t id)
{
    struct http2_origin *origin = context;

    return id && id == origin->trip.id ? &origin->trip : NULL;
}

static int on_field(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                    size_t name_length, const uint8_t *value, size_t value_length, uint8_t flags,
                    void *context)
{
    struct trip *trip = trip_for(context, frame->hd.stream_id);

    (void)session;
    return trip ? collector_add(&trip->block, &trip->block_arena,
                                (struct span){.data = (const char *)name, .length = name_length},
                                (struct span){.data = (const char *)value, .length = value_length},
                                flags)
                : 0;
}

static void keep_block(struct trip *trip, struct arena *arena)
{
    arena_free(arena);
    *arena = trip->block_arena;
    trip->block_arena = (struct arena){0};
}

static void end_block(struct trip *trip, bool ends)
{
    struct flaw flaw = trip->has_response
                           ? trip->block.flaw
                           : collector_end_response(&trip->block, trip->method, ends);

    if (flaw.status) {
        trip->flaw = flaw.text;
    } else if (trip->has_response) {
        trip->trailers = trip->block.head.fields;
    } else if (trip->block.head.status >= 200) {
        trip->response = trip->block.head;
        trip->has_response = true;
        keep_block(trip, &trip->arena);
    } else if (trip->interim_count < MAX_INTERIMS &&
               trip->interim_bytes + trip->block.head.size <= HTTP_MAX_HEAD) {
        if (!trip->interims)
            trip->interims = memory_new(MAX_INTERIMS * sizeof(*trip->interims));
        struct interim *interim = &trip->interims[trip->interim_count++];
        interim->head = trip->block.head;
        trip->interim_bytes += interim->head.size;
        keep_block(trip, &interim->arena);
    } else {
        arena_free(&trip->block_arena);
    }
    trip->block = (struct collector){0};
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    struct trip *trip = trip_for(context, frame->hd.stream_id);
    bool ends = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;

    (void)session;
    ((struct http2_origin *)context)->said_goodbye |= frame->hd.type == NGHTTP2_GOAWAY;
    if (trip && frame->hd.type == NGHTTP2_HEADERS)
        end_block(trip, ends);
    if (trip && frame_is_message(frame))
        trip->has_ended = ends;
    return 0;
}

static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    struct trip *trip = trip_for(context, frame->hd.stream_id);

    (void)session;
    if (trip && frame_is_message(frame))
        trip->has_sent_end = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *data,
                   size_t length, void *context)
{
    struct trip *trip = trip_for(context, id);

    (void)flags;
    if (trip && trip->response.framing != FRAMING_NONE)
        buffer_add(&trip->down, data, length);
    else
        nghttp2_session_consume(session, id, length);
    return 0;
}

static int on_close(nghttp2_session *session, int32_t id, uint32_t error, void *context)
{
    struct trip *trip = trip_for(context, id);

    (void)session;
    if (trip) {
        trip->is_closed = true;
        trip->error = error;
    }
    return 0;
}

static ssize_t provide(nghttp2_session *session, int32_t id, uint8_t *out, size_t room,
                       uint32_t *flags, nghttp2_data_source *source, void *context)
{
    struct trip *trip = trip_for(context, id);

    (void)source;
    if (!trip)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    struct span pending = buffer_span(&trip->up);
    ssize_t count = session_provide(session, id, &pending, trip->trailers_up, out, room, flags);
    buffer_consume(&trip->up, count > 0 ? (size_t)count : 0);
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

void http2_origin_leave(struct http2_origin *origin, struct stream *stream)
{
    if (!origin->is_broken && (!origin->trip.id || origin->trip.is_closed) &&
        nghttp2_session_terminate_session(origin->session, NGHTTP2_NO_ERROR) == 0)
        session_drain(origin->session, stream);
}

size_t http2_origin_memory(const struct http2_origin *origin)
{
    if (!origin)
        return 0;
    const struct trip *trip = &origin->trip;
    size_t bytes = sizeof(*origin) + (size_t)origin->session_memory + trip->up.capacity +
                   trip->down.capacity + trip->taken.capacity + arena_memory(&trip->block_arena) +
                   arena_memory(&trip->arena);

    for (size_t i = 0; i < trip->interim_count; i++)
        bytes += sizeof(struct interim) + arena_memory(&trip->interims[i].arena);
    return bytes;
}

void http2_origin_free(struct http2_origin *origin)
{
    if (!origin)
        return;
    nghttp2_session_del(origin->session);
    end_trip(&origin->trip);
    free(origin);
}

/* Reads once, and sends what that calls for. */
static enum io converse(struct http2_origin *origin, struct stream *stream)
{
    enum io state = origin->is_broken ? IO_FAILED : stream_fill(stream);

    if (state == IO_OK)
        origin->is_broken = !session_feed(origin->session, stream) ||
                            !session_drain(origin->session, stream) ||
                            !nghttp2_session_want_read(origin->session);
    stream_flush(stream);
    return state;
}

bool http2_origin_idle(struct http2_origin *origin, struct stream *stream)
{
    enum io state = IO_OK;

    end_trip(&origin->trip);
    while (state == IO_OK)
        state = converse(origin, stream);
    return state == IO_WAIT && !origin->said_goodbye &&
           nghttp2_session_get_next_stream_id(origin->session) < MAX_STREAM_ID;
}

static void send_head(struct exchange *exchange)
{
    struct upstream *upstream = &exchange->connector.upstream;
    const struct head *head = exchange->head;
    const struct url *url = &exchange->request->url;
    struct outgoing fields = {0};
    char authority[AUTHORITY_TEXT];
    uint64_t forwards = 0;
    bool counts_down = http_max_forwards(head, &forwards);

    if (!upstream->http2)
        upstream->http2 = origin_new();
    outgoing_add(&fields, ":method", head->method);
    outgoing_add(&fields, ":scheme", span_of("https"));
    outgoing_add(&fields, ":authority", span_of(http_authority(url, authority)));
    outgoing_add(&fields, ":path",
                 span_of(arena_format(&fields.arena, "%.*s%.*s", SPAN_ARGS(url->path),
                                      SPAN_ARGS(url->query))));
    outgoing_add_fields(&fields, &head->fields, counts_down ? FIELD_MAX_FORWARDS : FIELD_HOST);
    if (counts_down)
        outgoing_add(
            &fields, "max-forwards",
            span_of(arena_format(&fields.arena, "%llu", (unsigned long long)forwards - 1)));
    if (fields_mention(&head->fields, "TE", "trailers")) /* gRPC insists on it */
        outgoing_add(&fields, "te", span_of("trailers"));
    outgoing_end_head(&fields, head);

    struct trip *trip = &upstream->http2->trip;
    trip->method = head->method;
    trip->id = nghttp2_submit_request(
        upstream->http2->session, NULL, fields.items, fields.count,
        head->framing == FRAMING_NONE ? NULL : &(nghttp2_data_provider){.read_callback = provide},
        NULL);
    trip->is_closed = trip->id < 0;
    arena_free(&fields.arena);
}

static enum io flush(struct exchange *exchange)
{
    struct http2_origin *origin = exchange->connector.upstream.http2;
    struct stream *stream = exchange->connector.upstream.stream;
    struct trip *trip = &origin->trip;

    if (!trip->has_sent_end && exchange->head->framing != FRAMING_NONE) {
        enum io reading = converse(origin, stream);
        origin->is_broken |= reading != IO_OK && reading != IO_WAIT;
        if (reading == IO_OK)
            task_wake(exchange->request->task);
    }
    origin->is_broken = origin->is_broken || !session_drain(origin->session, stream);
    enum io state = stream_flush(stream);
    if (state == IO_FAILED || trip->has_sent_end)
        return state;
    return origin->is_broken || trip->is_closed ? IO_FAILED : IO_WAIT;
}

static bool has_room(struct exchange *exchange)
{
    const struct buffer *up = &exchange->connector.upstream.http2->trip.up;

    if (buffer_length(up) >= STREAM_MAX_BACKLOG)
        flush(exchange);
    return buffer_length(up) < STREAM_MAX_BACKLOG;
}

static void send_data(struct exchange *exchange, struct span data)
{
    struct http2_origin *origin = exchange->connector.upstream.http2;

    buffer_add_span(&origin->trip.up, data);
    nghttp2_session_resume_data(origin->session, origin->trip.id);
}

/* The trailers last as long as the request. */
static void send_end(struct exchange *exchange, const struct fields *trailers)
{
    exchange->connector.upstream.http2->trip.trailers_up = trailers;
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
static struct span take_data(struct http2_origin *origin, struct stream *stream)
{
    struct trip *trip = &origin->trip;

    buffer_free(&trip->taken);
    trip->taken = trip->down;
    trip->down = (struct buffer){0};
    if (!buffer_length(&trip->taken))
        return (struct span){0};
    nghttp2_session_consume(origin->session, trip->id, buffer_length(&trip->taken));
    if (trip->has_sent_end)
        nghttp2_session_set_local_window_size(origin->session, NGHTTP2_FLAG_NONE, trip->id,
                                              WIDE_WINDOW);
    origin->is_broken = origin->is_broken || !session_drain(origin->session, stream);
    stream_flush(stream);
    return buffer_span(&trip->taken);
}

/* With these two codes the origin promises that it has done nothing, so any method may go again. */
static enum part on_reset(struct exchange *exchange, uint32_t error)
{
    if ((error == NGHTTP2_REFUSED_STREAM || error == NGHTTP2_HTTP_1_1_REQUIRED) &&
        !exchange->was_turned_down && exchange->state == AWAITING_HEAD &&
        exchange->head->framing == FRAMING_NONE) {
        exchange->may_retry = exchange->was_turned_down = true;
        exchange->needs_http1 = error == NGHTTP2_HTTP_1_1_REQUIRED;
    }
    return exchange_lose_origin(exchange, arena_format(&exchange->request->arena,
                                                       "it reset the HTTP/2 stream with %s",
                                                       nghttp2_http2_strerror(error)));
}

static enum part next_part(struct exchange *exchange, struct trip *trip, struct span *data)
{
    exchange->may_retry &= !trip->interim_count && !trip->has_response;
    if (trip->flaw)
        return exchange_fail(exchange, REASON_BAD_RESPONSE, trip->flaw);
    if (trip->interims_passed < trip->interim_count) {
        exchange->response = trip->interims[trip->interims_passed++].head;
        return PART_INTERIM;
    }
    clear_interims(trip);
    if (trip->has_response && exchange->state == AWAITING_HEAD) {
        exchange->response = trip->response;
        return PART_HEAD;
    }
    *data = take_data(exchange->connector.upstream.http2, exchange->connector.upstream.stream);
    exchange->body.trailers = trip->trailers;
    return data->length ? PART_DATA : trip->has_ended ? PART_END : PART_WAIT;
}

static enum part receive(struct exchange *exchange, struct span *data)
{
    struct http2_origin *origin = exchange->connector.upstream.http2;
    struct stream *stream = exchange->connector.upstream.stream;
    struct trip *trip = &origin->trip;
    enum io state = IO_OK;

    while (state == IO_OK) {
        enum part part = next_part(exchange, trip, data);
        if (part != PART_WAIT)
            return part;
        if (trip->is_closed)
            return on_reset(exchange, trip->error);
        size_t unsent = buffer_length(&trip->up);
        state = converse(origin, stream);
        if (buffer_length(&trip->up) < unsent) /* a window has opened */
            task_wake(exchange->request->task);
    }
    return state == IO_WAIT ? PART_WAIT : exchange_lose_origin(exchange, stream->problem);
}

const struct dialect HTTP2_DIALECT = {.send_head = send_head,
                                      .has_room = has_room,
                                      .send = send_data,
                                      .send_end = send_end,
                                      .half_close = half_close,
                                      .flush = flush,
                                      .receive = receive};
