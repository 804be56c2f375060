/* JSON output. It is always ASCII without control characters, so it is inert on a terminal. */
#pragma once

#include "base/buffer.h"

/* Bytes that are not UTF-8 become U+FFFD. */
void json_add_string(struct buffer *out, struct span text);

/* Members of an open object, with a comma where one is due. */
void json_add_key(struct buffer *out, const char *key);
/* Adds nothing if `text` is NULL. */
void json_add_text(struct buffer *out, const char *key, const char *text);
void json_add_number(struct buffer *out, const char *key, uint64_t number);
