/*
 * Recognises a package registry that the policy does not list, so that no advice opens it as a
 * plain host, where no package rule would hold. The finding goes into the decision's `detail`, and
 * so into the log, from which the log tools read it back.
 */
#pragma once

#include "rules/engine.h"

/* For a destination that could be a registry under another name, as far as is known. */
#define DETAIL_MAY_BE_REGISTRY \
    "if it is a package registry, allow it as preset:ECOSYSTEM=URL instead"

/* Only for a decision whose advice would be a rule. The detail is in `arena`, or static. */
void recognize_registry(const struct policy *policy, const struct facts *facts,
                        struct decision *decision, struct arena *arena);

/* What a detail says. It may be from a log, and so be anything. */
struct recognition {
    const char *why;  /* NULL unless the detail is of a registry */
    const char *rule; /* "preset:NAME" or "preset:NAME=URL", within the detail; or NULL */
    const char *fix;  /* if there is no rule; may be empty */
};

struct recognition recognition_read(const char *detail);
