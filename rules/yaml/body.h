/* Compiles a rule's keys on the query and the body. In each function, a node may be NULL. */
#pragma once

#include "rules/yaml/compiler.h"

struct body_keys {
    enum action action;
    struct condition conditions[1 + FORMAT_COUNT];
    size_t count;
};

bool body_keys_read_query(struct compiler *compiler, const struct node *list,
                          struct body_keys *keys);
bool body_keys_read_json(struct compiler *compiler, const struct node *map, struct body_keys *keys);
/* For `graphql` and `mcp`, which map kinds of item to lists of names. */
bool body_keys_read_lists(struct compiler *compiler, const struct node *map,
                          enum body_format format, struct body_keys *keys);
bool body_keys_read_refs(struct compiler *compiler, const struct node *list,
                         const struct node *delete, struct body_keys *keys);
