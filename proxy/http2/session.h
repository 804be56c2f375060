/* Sets up an nghttp2 session, and moves bytes between it and its connection. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "proxy/http/message.h"
#include "proxy/io/conn.h"

static inline bool frame_is_message(const nghttp2_frame *frame)
{
    return frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA;
}

/*
 * For a data provider: copies out of `pending`, and returns what the provider must. `trailers` is
 * NULL until the body has ended.
 */
ssize_t session_provide(nghttp2_session *session, int32_t id, struct span *pending,
                        const struct fields *trailers, uint8_t *out, size_t room, uint32_t *flags);
/* Gives the session what the stream has read, until a callback pauses. False if it has failed. */
bool session_feed(nghttp2_session *session, struct conn *conn);
/* Moves the session's output to the stream while there is room. False if the session has failed. */
bool session_drain(nghttp2_session *session, struct conn *conn);
/*
 * Callbacks and options with what both sides set. The caller frees them. A server's session keeps
 * closed streams, to tell a frame on one for an error. nghttp2 bounds them, together with the open
 * ones, by SETTINGS_MAX_CONCURRENT_STREAMS, which a server must therefore send.
 */
nghttp2_session_callbacks *session_new_callbacks(void);
nghttp2_option *session_new_options(void);
