/* Rebuilds from a record the facts that the rules saw, and the explanation of its refusal. */
#pragma once

#include "audit/read/entry.h"
#include "rules/explain.h"

/* The facts point into the struct and into the entry. */
struct record_facts {
    struct url url;
    struct address address;
    struct facts facts;
};

/*
 * Returns false if the record has no host in normal form. A lookup gets no scheme. A connection
 * gets SCHEME_TCP only if it is known to carry neither TLS nor HTTP.
 */
bool facts_from_record(const struct entry *entry, struct record_facts *record_facts);
/* Adds what `matched` tells of the body, and marks the rest of it, and the query, as unknown. */
void facts_add_matched(const struct entry *entry, struct facts *facts, struct arena *arena);
/* Whether it is a connection that ended before its protocol was known. */
bool record_is_unopened(const struct entry *entry);
/* Its kind is ADVICE_NONE if the record has none, as in the logs of earlier versions. */
struct advice advice_from_record(const struct entry *entry);
/* `empty` is a policy without rules. */
void explanation_from_record(const struct entry *entry, const struct policy *empty,
                             struct explanation *explanation);
