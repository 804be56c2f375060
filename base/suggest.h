/* Suggestions for mistyped words. */
#pragma once

#include "base/error.h"

/*
 * Appends "did you mean" and the choice nearest to `word`, or a list of all choices if none is
 * near. `choices` ends with NULL. Returns false.
 */
bool suggest_in_error(struct error *error, const char *word, const char *const *choices);
/* Returns NULL if no choice is within two edits of `word`. */
const char *suggest_nearest(const char *word, const char *const *choices);
