/*
 * The commands at the start of a git push, as gitprotocol-pack(5) describes them. The pack that
 * follows them is never read.
 */
#pragma once

#include "rules/body/format.h"

/*
 * Reads the complete pkt-lines of `text` from `*offset` on, and advances that. Returns true at the
 * end of the commands, or once the reading has a problem.
 */
bool push_read(struct span text, size_t *offset, struct body_reading *reading, struct arena *arena);
/* As `write_refusal` in struct json_format. It is a status report that rejects every ref. */
const char *push_write_refusal(const struct body_reading *reading,
                               const struct refusal_words *words, struct buffer *out);
