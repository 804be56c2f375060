/* Writes HTTP/1 messages. Heads and framing are always written anew, never copied. */
#pragma once

#include "base/buffer.h"
#include "proxy/http/message.h"
#include "proxy/io/conn.h"
#include "rules/policy.h"

/*
 * The target and Host come from `url`, which is what was judged. With a `parent`, which may be
 * NULL, the target is the whole URL.
 */
void write_request_head(struct buffer *out, const struct head *head, const struct url *url,
                        const struct parent *parent);
/* `framing` is how the body will be sent on, which may differ from how it arrives. */
void write_response_head(struct buffer *out, const struct head *head, enum framing framing,
                         bool closes);
void write_body(struct buffer *out, enum framing framing, struct span data);
void write_body_to(struct conn *conn, enum framing framing, struct span data);
void write_body_end(struct buffer *out, enum framing framing, const struct fields *trailers);

/* The sizes of what the functions above write. */
size_t write_request_head_size(const struct head *head, const struct url *url);
/* Counts only the framing, and not the data. */
size_t write_body_size(enum framing framing, size_t length);
size_t write_body_end_size(enum framing framing, const struct fields *trailers);

/* Max-Forwards, where it applies: a valid one on TRACE or OPTIONS. */
bool http_max_forwards(const struct head *head, uint64_t *count);
/* The value of Host, or of :authority. */
const char *http_authority(const struct url *url, char text[AUTHORITY_TEXT]);
