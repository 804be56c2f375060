/* What `check` shares with `check --replay`. */
#pragma once

#include "audit/read/reader.h"
#include "rules/engine.h"

enum {
    EXIT_DENIED = 1
};

/* As far as the facts tell, packages included. The decision may point into the arena. */
struct decision check_decide(const struct policy *policy, struct facts *facts, struct arena *arena);

struct replay {
    struct reader_options reader_options;
    const struct policy *policy;
    const struct local_addresses *local;
    struct squid_facts squid_facts;
    bool as_json;
};

/* Returns the exit status. */
int replay_log(const struct replay *replay, struct error *error);
