/* The interface between the body reader and a format that is sent as JSON. */
#pragma once

#include "rules/body/facts.h"
#include "rules/body/json_scanner.h"
#include "rules/facts.h"

/* What a format reads, and where its results go. */
struct format_input {
    const struct policy *policy;
    const struct facts *facts; /* of the request's head */
    struct span media_type;    /* in lower case, without parameters; may be empty */
    struct span text;          /* the whole body, decoded; may be empty */
    struct body_facts *body;
    struct body_reading *reading; /* this format's, in `body` */
    struct arena *arena;          /* lasts as long as `body` */
    struct buffer *scratch;       /* for use within one call */
};

/* The words of a refusal. Both are printable ASCII. */
struct refusal_words {
    const char *sentence; /* what was refused, why, and how to allow it */
    const char *cause;    /* only why */
};

/*
 * The reader calls `begin`, then `take` for each JSON value in order, and then `end`. It makes no
 * further call once the reading has a `problem`. An empty body has no values.
 */
struct json_format {
    size_t state_size; /* `state` starts zeroed, and lives in the input's arena */
    void (*begin)(void *state, const struct format_input *input); /* may be NULL */
    void (*take)(void *state, const struct format_input *input, const struct json_value *value);
    void (*end)(void *state, const struct format_input *input); /* may be NULL */
    /*
     * May be NULL. Follows `take` for a string whose `raw` is longer than JSON_SLICE, and is called
     * again while it returns true. Each call does a slice of the work; `scratch` keeps its
     * contents.
     */
    bool (*resume)(void *state, const struct format_input *input);
    /*
     * May be NULL. Follows `take` for an object or array. If all formats return true, none is given
     * its members, which is faster.
     */
    bool (*ignores_members)(const void *state, const struct json_value *value);

    /* May be NULL. A media type other than JSON's. Such a body gets only `begin` and `end`. */
    const char *own_media_type;
    /*
     * May be NULL. Appends a refusal in the format's own protocol, to be sent with status 200, and
     * returns its media type. Returns NULL to have the usual refusal sent.
     */
    const char *(*write_refusal)(const struct body_reading *reading,
                                 const struct refusal_words *words, struct buffer *out);
};

extern const struct json_format JSON_POINTER_FORMAT, GRAPHQL_FORMAT, MCP_FORMAT, LFS_FORMAT;
