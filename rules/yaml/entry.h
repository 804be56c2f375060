/* Compiles the entries under `allow` and `deny` into rules. */
#pragma once

#include "rules/policy.h"
#include "rules/yaml/document.h"

struct compiler {
    struct policy *policy; /* its arena gets all that a rule points to */
    struct arena *scratch; /* for what is needed only while loading */
    struct error *error;

    struct rule *rules; /* in the order they were written */
    size_t rule_count;
};

bool entry_compile(struct compiler *compiler, const struct node *node, enum action action);
/* Adds the rule with which observe mode ends. */
void entry_compile_observer(struct compiler *compiler, const struct node *node);
