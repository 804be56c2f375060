/*
 * What a request's body asks for, as far as the rules need to know. rules/body/reader.h gathers
 * these facts in one pass, so that the rules can be evaluated again and again without the body.
 */
#pragma once

#include "base/buffer.h"
#include "rules/policy.h"

enum {
    BODY_MAX_ITEMS = 10000, /* in one format */
    BODY_MAX_NAME = 1024,
    BODY_MAX_NAMES = 200 * 1000, /* bytes in one format; a rule matches them without a pause */
    BODY_KEPT_RESULTS = 64,
    BODY_MAX_VALUE = 100, /* bytes that are kept of a JSON value */
};

extern const struct item_kind_info {
    enum body_format format;
    const char *key;    /* of its list under `graphql` or `mcp`; or NULL */
    const char *code;   /* in the log */
    const char *words;  /* before its name, in a refusal */
    bool always_passes; /* an allow rule need not list it */
} ITEM_KINDS[ITEM_KIND_COUNT];

/* The rule's key for each format. Git LFS has none of its own. */
extern const char *const FORMAT_KEYS[FORMAT_COUNT];

/* One thing that a body asks for. */
struct body_item {
    enum item_kind kind;
    const char *name;
    /* For ITEM_JSON_VALUE: the digest and the pointer of the test that found the value. */
    const char *test, *pointer;
    const char *problem; /* why that test cannot read the value in just one way; or NULL */
};

/* What a condition has found among all of a reading's items. */
struct kept_result {
    uint64_t serial; /* the condition's */
    bool for_deny;
    const struct body_item *item; /* the first that stops the request; or NULL */
};

/* The body as read in one format. */
struct body_reading {
    bool was_read;       /* false if no rule asked for this format */
    bool is_unknown;     /* in a replay, the log does not tell; nothing else is then set */
    bool applies;        /* the request is of this format, so an allow rule for it may match */
    const char *problem; /* why the body cannot be read in just one way; or NULL */
    struct body_item *items;
    size_t count, name_bytes;
    /* A request is evaluated several times. If it has many items, this has BODY_KEPT_RESULTS. */
    struct kept_result *kept_results;
    const void *reply; /* what the format needs in order to write a refusal; or NULL */
};

struct body_facts {
    struct body_reading readings[FORMAT_COUNT];
    struct string_list json_tests;   /* the digests of the tests that FORMAT_JSON has run */
    bool is_websocket, is_too_large; /* two causes of a problem that have advice of their own */
};

/* Copies the name. Beyond the limits, it sets the reading's `problem` and returns NULL. */
struct body_item *body_reading_add(struct body_reading *reading, enum item_kind kind,
                                   struct span name, struct arena *arena);

/* Appends words such as "it updates refs/heads/main". It is not for a JSON value. */
void body_item_describe(const struct body_item *item, struct buffer *out);

/*
 * The audit log's `matched` field: a word KIND:NAME for each item other than a JSON value, with %XX
 * in the names. A list that is too long ends with "...". Returns NULL if there are no items.
 */
const char *body_facts_to_log(const struct body_facts *body, struct arena *arena);
/* The reverse. A format is unknown unless the field has its items, and has them whole. */
const struct body_facts *body_facts_from_log(const char *matched, struct arena *arena);
