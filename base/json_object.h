/* Helpers for jansson. A getter accepts a NULL object, and then returns NULL, 0 or false. */
#pragma once

#include <sys/types.h>

#include <jansson.h>

#include "base/error.h"
#include "base/span.h"

enum json_member_type {
    MEMBER_STRING,
    MEMBER_INTEGER, /* not negative */
    MEMBER_BOOL,
    MEMBER_OBJECT,
    MEMBER_STRINGS,
    MEMBER_PORTS,
};

struct json_member {
    const char *key;
    enum json_member_type type;
};

/* Fails for a key that is not in `known`, or a value of the wrong type. A NULL key ends `known`. */
bool json_check_members(json_t *object, const struct json_member *known, struct error *error);
/* Like json_check_members(), but ignores unknown keys. */
bool json_check_member_types(const json_t *object, const struct json_member *known,
                             struct error *error);

const char *json_get_string(const json_t *object, const char *key);
int64_t json_get_integer(const json_t *object, const char *key);
bool json_get_bool(const json_t *object, const char *key);
/*
 * These two return the array or object under `key`. They create one if the value is missing or has
 * another type.
 */
json_t *json_ensure_array(json_t *object, const char *key);
json_t *json_ensure_object(json_t *object, const char *key);

/* Bytes that are not UTF-8 become U+FFFD. */
json_t *json_new_string(const char *text);
/* Sets nothing if `text` is NULL. */
void json_set_string(json_t *object, const char *key, const char *text);
void json_set_integer(json_t *object, const char *key, int64_t number);
/* If `from` has the key, puts a new reference to its value in `object`. */
void json_copy_member(json_t *object, const json_t *from, const char *key);

bool json_array_has_string(const json_t *list, const char *text);
/* These three return NULL unless the input is a JSON object. `what` names it in the error. */
json_t *json_parse_object(struct span text, const char *what, struct error *error);
json_t *json_read_object(int fd, const char *what, struct error *error);
json_t *json_read_object_file(const char *path, struct error *error);
bool json_write_file(const char *path, const json_t *value, mode_t mode, struct error *error);

/* NOLINTBEGIN(bugprone-macro-parentheses): `item` is the name of a new variable */
#define JSON_FOREACH(item, list)                                                 \
    for (size_t item##_index = 0, item##_once = 1; item##_once; item##_once = 0) \
        for (json_t * item; (item = json_array_get(list, item##_index)); item##_index++)
/* NOLINTEND(bugprone-macro-parentheses) */
