/* Globs for names and values, in which * matches any text. Paths have their own, in path.h. */
#pragma once

#include "rules/facts.h"
#include "rules/policy.h"

/* Only ASCII letters have a case. */
bool glob_matches(struct span glob, struct span text, bool ignore_case);
bool globs_match(const struct string_list *globs, struct span text, bool ignore_case);

/* A match that can pause, for a long text. The caller sets the first three members. */
struct glob_search {
    struct span glob, text;
    bool ignore_case, has_begun;
};

/* Searches about `count` more bytes of the text. Returns UNKNOWN if that does not settle it. */
enum truth glob_search_step(struct glob_search *search, size_t count);
