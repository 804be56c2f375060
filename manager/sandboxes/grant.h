/*
 * A grant is a JSON object with the "rule" that `sandbox allow` added. One with a lifetime has two
 * deadlines in milliseconds, and ends at the earlier:
 *
 *   expires_boot_ms   on CLOCK_BOOTTIME, which nobody can set and which runs during a suspend. It
 *                     holds across a restart of the server, and no sandbox outlives a reboot
 *   expires_ms        on the wall clock, which alone shows that a virtual machine was paused
 */
#pragma once

#include "base/json_object.h"

#define GRANT_UNLIMITED INT64_MAX

/* `lifetime` is in milliseconds, or GRANT_UNLIMITED. The caller owns the result. */
json_t *grant_new(const char *rule, int64_t lifetime);
/* Whether a stored grant has a rule, and either no deadline or a valid one. */
bool grant_is_valid(const json_t *grant);
/* Adds "expires_boot_ms" to a stored grant that has only "expires_ms". Returns whether it did. */
bool grant_add_boot_deadline(json_t *grant);

/* Milliseconds, which may be negative; or GRANT_UNLIMITED. */
int64_t grant_time_left(const json_t *grant);
bool grant_has_expired(const json_t *grant);
/* The grant as the control protocol shows it. The caller owns the result. */
json_t *grant_summarize(const json_t *grant);
