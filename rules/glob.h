/* Globs for names and values, in which * matches any text. Paths have their own, in path.h. */
#pragma once

#include "rules/policy.h"

/* Takes time in proportion to the text's length, unless it must ignore case. */
bool glob_matches(struct span glob, struct span text, bool ignore_case);
bool globs_match(const struct string_list *globs, struct span text, bool ignore_case);
