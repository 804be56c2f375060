/*
 * Scans a JSON document that is wholly in memory, one value at a time, and accepts only what all
 * common parsers read alike. Beyond RFC 8259, it refuses keys that repeat in any letter case, a NUL
 * in a key, and lone surrogates. The JSON libraries at hand either let those pass, or cannot pause.
 */
#pragma once

#include "base/buffer.h"
#include "base/memory.h"

enum {
    JSON_MAX_DEPTH = 256,
    JSON_MAX_OPEN_KEYS = 100000, /* in an object and those around it, together */
    /* Bytes of a string or of white space that one call scans. Also the longest key or number. */
    JSON_SLICE = 128 * 1024,
};

enum value_kind {
    VALUE_OBJECT, /* its members follow, one level deeper */
    VALUE_ARRAY,
    VALUE_STRING,
    VALUE_NUMBER,
    VALUE_LITERAL, /* true, false or null */
    VALUE_END,     /* of the object or array at this depth; nothing else is set */
};

/* The spans are valid until the next call of json_scan(). */
struct json_value {
    enum value_kind kind;
    size_t depth;    /* 0 for the document itself */
    bool has_key;    /* it is a member of an object */
    struct span key; /* decoded */
    size_t index;    /* its position in its object or array */
    struct span raw; /* as written; for a string, without the quotes */
    bool has_escapes;
};

enum scan_result {
    SCAN_VALUE,
    SCAN_AGAIN, /* a long string, white space, or what is being skipped is not finished */
    SCAN_DONE,
    SCAN_FAILED,
};

/* Borrows the text. Error messages go into the arena. */
struct json_scanner *json_scanner_new(struct span text, struct arena *arena);
/* NULL is fine for these two. */
size_t json_scanner_memory(const struct json_scanner *scanner);
void json_scanner_free(struct json_scanner *scanner);

/* After SCAN_VALUE `*value` is set, and after SCAN_FAILED `*problem`. */
enum scan_result json_scan(struct json_scanner *scanner, const struct json_value **value,
                           const char **problem);
/* Follows an object or array. Its members are then checked but not given, and its end is next. */
void json_scanner_skip_members(struct json_scanner *scanner);
size_t json_scanner_offset(const struct json_scanner *scanner);

/*
 * Returns a string's decoded text, which may be in `scratch`. Any other value is as written. This
 * cannot pause, so the caller first makes sure that `raw` is not very long.
 */
struct span json_value_text(const struct json_value *value, struct buffer *scratch);
/* Takes about JSON_SLICE bytes off a scanned string's `raw`, and appends them decoded. */
void json_decode_slice(struct span *raw, struct buffer *out);
/*
 * Whether some origin would take the two keys for one. Go's parser ignores letter case, and
 * Protocol Buffers' takes both snake_case and camelCase.
 */
bool json_keys_may_be_same(struct span a, struct span b);
