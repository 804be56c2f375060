/* A registry handler's work on a package's file: the verdict, and hashing the file as it passes. */
#pragma once

#include "proxy/registry/handler.h"

/*
 * Starts the work on the file, and ends the current step. No fetch may be in progress.
 * `index_registry` is where the package's index was looked for, and `index` is what was found.
 * Either may be NULL.
 */
enum response_event artifact_begin(struct registry_handler *handler,
                                   const struct registry *index_registry,
                                   const struct package_index *index);
/* Judges the file again under a new policy. It must still have a hash that was locked at first. */
bool artifact_is_still_allowed(struct registry_handler *handler);
void artifact_free(struct registry_handler *handler);
