/* What a policy lacked, gathered from refusals, and the rules that would supply it. */
#pragma once

#include "audit/read/entry.h"
#include "audit/read/roll.h"
#include "base/machine.h"
#include "cli/log/known.h"

enum {
    NEEDS_MAX = 5000,
    NEEDS_MAX_ADVICE = 200
};

/* One entry for `allow`; or, without a rule, a refusal that none should lift. */
struct proposal {
    const char *rule; /* in YAML, on one line */
    const char *note; /* printable ASCII */
    uint64_t count;
};

struct needs {
    const struct known *known;
    bool reads_plain_http; /* its rules get methods and paths, as those for inspected hosts do */

    struct roll wants, sites;
    struct roll rules, advice; /* of struct proposal */
    bool *spoiled;             /* for each preset: it would refuse something that was asked for */
    struct policy *empty;
    struct machine machine;
};

void needs_init(struct needs *needs, const struct known *known, bool reads_plain_http);
/* For a denial, or a `would-deny`. */
void needs_add(struct needs *needs, const struct entry *entry);
/* For any other decision: it tells what else the sandbox did with a host. */
void needs_notice(struct needs *needs, const struct entry *entry);
/* Fills `rules`. */
void needs_finish(struct needs *needs);
/* False if there was more than it could hold. */
bool needs_are_whole(const struct needs *needs);
/* Each line begins with `opening`. */
void needs_write_rules(const struct needs *needs, const char *opening, struct buffer *out);
void needs_write_advice(const struct needs *needs, struct buffer *out);
void needs_free(struct needs *needs);
