#include "proxy/http2/session.h"

#include <stdlib.h>
#include <string.h>

#include "proxy/http2/headers.h"

ssize_t h2_session_provide_body(nghttp2_session *session, int32_t id, struct span *pending,
                                const struct fields *trailers, uint8_t *out, size_t room,
                                uint32_t *flags)
{
    struct span piece = span_first(*pending, room);
    struct h2_nv_list trailer_list = {0};

    if (piece.length)
        memcpy(out, piece.data, piece.length);
    *pending = span_after(*pending, piece.length);
    if (pending->length || !trailers)
        return piece.length ? (ssize_t)piece.length : NGHTTP2_ERR_DEFERRED;
    *flags |= NGHTTP2_DATA_FLAG_EOF;
    h2_nv_list_add_fields(&trailer_list, trailers, FIELD_HOST);
    if (trailer_list.count &&
        nghttp2_submit_trailer(session, id, trailer_list.items, trailer_list.count) == 0)
        *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
    arena_free(&trailer_list.arena);
    return (ssize_t)piece.length;
}

bool h2_session_receive(nghttp2_session *session, struct conn *conn)
{
    struct span bytes = buffer_span(&conn->in);
    ssize_t taken = nghttp2_session_mem_recv(session, (const uint8_t *)bytes.data, bytes.length);

    buffer_consume(&conn->in, taken < 0 ? bytes.length : (size_t)taken);
    return taken >= 0;
}

bool h2_session_send(nghttp2_session *session, struct conn *conn)
{
    const uint8_t *bytes = NULL;
    ssize_t count = 0;

    while (conn_has_room(conn) && (count = nghttp2_session_mem_send(session, &bytes)) > 0)
        buffer_add(&conn->out, bytes, (size_t)count);
    return count >= 0;
}

/* Resets the stream. Without this callback, nghttp2 would silently drop some invalid fields. */
static int on_invalid_field(nghttp2_session *session, const nghttp2_frame *frame,
                            const uint8_t *name, size_t name_length, const uint8_t *value,
                            size_t value_length, uint8_t flags, void *context)
{
    (void)session, (void)frame, (void)name, (void)name_length, (void)value, (void)value_length,
        (void)flags, (void)context;
    return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
}

nghttp2_session_callbacks *h2_session_new_callbacks(void)
{
    nghttp2_session_callbacks *callbacks = NULL;

    if (nghttp2_session_callbacks_new(&callbacks) != 0)
        abort();
    nghttp2_session_callbacks_set_on_invalid_header_callback(callbacks, on_invalid_field);
    return callbacks;
}

nghttp2_option *h2_session_new_options(void)
{
    nghttp2_option *options = NULL;

    if (nghttp2_option_new(&options) != 0)
        abort();
    nghttp2_option_set_no_auto_window_update(options, 1);
    /* nghttp2 counts more overhead for each field, and would not send a head near our own limit. */
    nghttp2_option_set_max_send_header_block_length(options, 2 * HTTP_MAX_HEAD);
    /* White space around a value is trimmed, as in HTTP/1, and is not an error. */
    nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation(options, 1);
    return options;
}
