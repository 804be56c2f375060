/* Reading JSON objects through jansson. Every getter takes NULL, and gives nothing for it. */
#pragma once

#include <sys/types.h>

#include <jansson.h>

#include "base/error.h"
#include "base/span.h"

enum json_member_type {
    MEMBER_STRING,
    MEMBER_INTEGER, /* whole, and not below 0 */
    MEMBER_BOOL,
    MEMBER_OBJECT,
    MEMBER_STRINGS,
    MEMBER_PORTS,
};

struct json_member {
    const char *key;
    enum json_member_type type;
};

/* Any other key, and a value of another type, is an error. `known` ends with a NULL key. */
bool json_check_members(json_t *object, const struct json_member *known, struct error *error);
/* The same, but other keys are passed over. */
bool json_check_member_types(const json_t *object, const struct json_member *known,
                             struct error *error);

const char *json_get_string(const json_t *object, const char *key);
int64_t json_get_integer(const json_t *object, const char *key);
bool json_get_bool(const json_t *object, const char *key);
/* The list or the object under the key, which is made if there is none. */
json_t *json_ensure_array(json_t *object, const char *key);
json_t *json_ensure_object(json_t *object, const char *key);

/* Bytes that are not UTF-8 become U+FFFD. */
json_t *json_new_string(const char *text);
/* Sets nothing if `text` is NULL. */
void json_set_string(json_t *object, const char *key, const char *text);
void json_set_integer(json_t *object, const char *key, int64_t number);
/* Shares the value with `from`, if that has one. */
void json_copy_member(json_t *object, const json_t *from, const char *key);

bool json_array_has_string(const json_t *list, const char *text);
/* An object, or NULL. `what` names the text in the error. */
json_t *json_parse_object(struct span text, const char *what, struct error *error);
json_t *json_read_object(int fd, const char *what, struct error *error);
json_t *json_read_object_file(const char *path, struct error *error);
bool json_write_file(const char *path, const json_t *value, mode_t mode, struct error *error);

/* NOLINTBEGIN(bugprone-macro-parentheses): `item` is the name of a new variable */
#define JSON_FOREACH(item, list)                                                 \
    for (size_t item##_index = 0, item##_once = 1; item##_once; item##_once = 0) \
        for (json_t * item; (item = json_array_get(list, item##_index)); item##_index++)
/* NOLINTEND(bugprone-macro-parentheses) */
