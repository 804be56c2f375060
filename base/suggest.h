/* Suggestions for mistyped words. */
#pragma once

#include "base/error.h"

/*
 * Ends an error about `word` with the nearest of `choices`, or with all of them if none is near.
 * `choices` ends with NULL. Returns false.
 */
bool suggest_in_error(struct error *error, const char *word, const char *const *choices);
/* NULL if none is near. */
const char *suggest_nearest(const char *word, const char *const *choices);
