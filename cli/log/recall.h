/* From a record back to what the rules were asked, and to the words for its refusal. */
#pragma once

#include "audit/read/entry.h"
#include "rules/explain.h"

/* The facts point into the struct and into the entry. */
struct recalled {
    struct url url;
    struct address address;
    struct facts facts;
};

/*
 * False if the record has no host in normal form. A look-up has no scheme. That of a connection is
 * SCHEME_TCP only if it is known to be raw.
 */
bool recall_facts(const struct entry *entry, struct recalled *recalled);
/* A connection that ended before it showed what it carried. */
bool recall_is_unopened(const struct entry *entry);
/* `empty` is a policy without rules. */
void recall_explanation(const struct entry *entry, const struct policy *empty,
                        struct explanation *explanation);
