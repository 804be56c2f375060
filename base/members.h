/* Reading JSON objects through jansson. Every getter takes NULL, and gives nothing for it. */
#pragma once

#include <sys/types.h>

#include <jansson.h>

#include "base/error.h"
#include "base/span.h"

enum member_type {
    MEMBER_TEXT,
    MEMBER_NUMBER, /* whole, and not below 0 */
    MEMBER_SWITCH,
    MEMBER_OBJECT,
    MEMBER_TEXTS,
    MEMBER_PORTS,
};

struct member {
    const char *key;
    enum member_type type;
};

/* Any other key, and a value of another type, is an error. `known` ends with a NULL key. */
bool members_check(json_t *object, const struct member *known, struct error *error);
/* The same, but other keys are passed over. */
bool members_check_types(const json_t *object, const struct member *known, struct error *error);

const char *member_text(const json_t *object, const char *key);
int64_t member_number(const json_t *object, const char *key);
bool member_is_on(const json_t *object, const char *key);
/* The list or the object under the key, which is made if there is none. */
json_t *member_list(json_t *object, const char *key);
json_t *member_object(json_t *object, const char *key);

/* Bytes that are not UTF-8 become U+FFFD. */
json_t *members_new_text(const char *text);
/* Sets nothing if `text` is NULL. */
void member_set_text(json_t *object, const char *key, const char *text);
void member_set_number(json_t *object, const char *key, int64_t number);
/* Shares the value with `from`, if that has one. */
void member_copy(json_t *object, const json_t *from, const char *key);

bool list_has_text(const json_t *list, const char *text);
/* An object, or NULL. `what` names the text in the error. */
json_t *members_parse(struct span text, const char *what, struct error *error);
json_t *members_read(int fd, const char *what, struct error *error);
json_t *members_read_file(const char *path, struct error *error);
bool members_write_file(const char *path, const json_t *value, mode_t mode, struct error *error);

/* NOLINTBEGIN(bugprone-macro-parentheses): `item` is the name of a new variable */
#define JSON_FOREACH(item, list)                                                 \
    for (size_t item##_index = 0, item##_once = 1; item##_once; item##_once = 0) \
        for (json_t * item; (item = json_array_get(list, item##_index)); item##_index++)
/* NOLINTEND(bugprone-macro-parentheses) */
