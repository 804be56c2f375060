/* From a record back to what the rules were asked, and to the words for its refusal. */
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
 * False if the record has no host in normal form. A look-up has no scheme. That of a connection is
 * SCHEME_TCP only if it is known to be raw.
 */
bool facts_from_record(const struct entry *entry, struct record_facts *record_facts);
/* A connection that ended before it showed what it carried. */
bool record_is_unopened(const struct entry *entry);
/* Its kind is ADVICE_NONE if the record has none, as in the logs of earlier versions. */
struct advice advice_from_record(const struct entry *entry);
/* `empty` is a policy without rules. */
void explanation_from_record(const struct entry *entry, const struct policy *empty,
                             struct explanation *explanation);
