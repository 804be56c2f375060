/* Parses an executable GraphQL document, and finds the root fields of all its operations. */
#pragma once

#include "base/memory.h"
#include "rules/policy.h"

/* A document is parsed in one call, so these keep that call to a few milliseconds. */
enum {
    GRAPHQL_MAX_DOCUMENT = 256 * 1024,
    GRAPHQL_MAX_DEPTH = 128, /* of selection sets, lists and objects, together */
    GRAPHQL_MAX_OPERATIONS = 1000,
    GRAPHQL_MAX_FRAGMENTS = 1000,
    GRAPHQL_MAX_SPREADS = 10000,
};

#define GRAPHQL_TOO_LARGE "its GraphQL document is larger than 256 KiB; put data into variables"

/* `kind` is that of the operation. `name` is never an alias, and points into the document. */
typedef void graphql_field_fn(void *context, enum item_kind kind, struct span name);

/*
 * Calls `found` for each root field, whatever its directives and type conditions are. A fragment's
 * fields are given once for each kind of operation. Returns NULL, or why the document is
 * unreadable, in the arena; `found` has then not been called.
 */
const char *graphql_find_root_fields(struct span document, graphql_field_fn *found, void *context,
                                     struct arena *arena);
