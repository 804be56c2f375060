/* Collects refusals, and works out the rules that would allow them. */
#pragma once

#include "audit/read/entry.h"
#include "audit/read/group_table.h"
#include "base/local_addresses.h"
#include "cli/log/presets.h"

enum {
    SUGGESTIONS_MAX = 5000,
    SUGGESTIONS_MAX_ADVICE = 200
};

/* One entry for `allow`. Without a rule, it is a refusal that should not be lifted. */
struct proposal {
    const char *rule; /* in YAML, on one line */
    const char *note; /* printable ASCII */
    uint64_t count;
};

struct suggestions {
    const struct preset_set *preset_set;
    bool reads_plain_http; /* its rules get methods and paths, as those for inspected hosts do */

    struct group_table destinations, hosts;
    struct group_table rules, advice; /* of struct proposal */
    bool *spoiled; /* for each preset: it would refuse a request, or could get round a body rule */
    struct policy *empty;
    struct local_addresses local;
};

void suggestions_init(struct suggestions *suggestions, const struct preset_set *preset_set,
                      bool reads_plain_http);
/* Keeps presets from being suggested for hosts where the policy restricts queries or bodies. */
void suggestions_respect_policy(struct suggestions *suggestions, const struct policy *policy);
/* Adds a record whose verdict is `deny` or `would-deny`. */
void suggestions_add_refusal(struct suggestions *suggestions, const struct entry *entry);
/* Adds any other decision, which shows what else the sandbox did with a host. */
void suggestions_add_other(struct suggestions *suggestions, const struct entry *entry);
/* Fills `rules`. */
void suggestions_finish(struct suggestions *suggestions);
/* False if the log had more destinations than the limits allow. */
bool suggestions_are_complete(const struct suggestions *suggestions);
/* Each line begins with `opening`. */
void suggestions_write_rules(const struct suggestions *suggestions, const char *opening,
                             struct buffer *out);
void suggestions_write_advice(const struct suggestions *suggestions, struct buffer *out);
void suggestions_free(struct suggestions *suggestions);
