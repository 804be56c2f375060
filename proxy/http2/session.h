/* Sets up an nghttp2 session, and moves bytes between it and its connection. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "proxy/http/message.h"
#include "proxy/io/conn.h"

static inline bool h2_is_headers_or_data(const nghttp2_frame *frame)
{
    return frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA;
}

/*
 * The core of an nghttp2 data provider, whose result it returns. Moves up to `room` bytes from
 * `pending` to `out`, and ends the stream after the last. `trailers` is NULL until the body's end.
 */
ssize_t h2_session_provide_body(nghttp2_session *session, int32_t id, struct span *pending,
                                const struct fields *trailers, uint8_t *out, size_t room,
                                uint32_t *flags);
/* Gives the connection's input to the session, until a callback pauses. False on a fatal error. */
bool h2_session_receive(nghttp2_session *session, struct conn *conn);
/* Moves the session's output to the connection while that has room. False on a fatal error. */
bool h2_session_send(nghttp2_session *session, struct conn *conn);
/*
 * The callbacks and options that client and server sessions share. The caller frees them.
 *
 * A server's session remembers closed streams, so that it can answer a frame on one with an error.
 * Only SETTINGS_MAX_CONCURRENT_STREAMS limits their number, so a server must send that setting.
 */
nghttp2_session_callbacks *h2_session_new_callbacks(void);
nghttp2_option *h2_session_new_options(void);
