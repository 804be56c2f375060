/* What `sandbox list` and `sandbox env` print. */
#pragma once

#include "base/json_object.h"

void output_list(const json_t *sandboxes, bool as_json);

bool output_check_format(const char *format, struct error *error);
/*
 * `format` may be NULL for the default. Without a runtime environment, a format of flags gets one
 * that no runtime knows, so that `podman run $(postern sandbox env ...)` fails and does not run
 * unfenced.
 */
void output_runtime_env(json_t *runtime_env, const char *format);
