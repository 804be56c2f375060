/* A container's config.json, and the processes in it, as the OCI runtime specification has them. */
#pragma once

#include "cli/oci/options.h"

/* Every capability that the process has or could gain. */
json_t *oci_capabilities(const json_t *process);

/* Adds the hook that fences it, the variables and the mounts. A relative root lies in `bundle`. */
bool oci_prepare_config(json_t *config, const char *bundle, const struct oci_options *options,
                        struct error *error);
/* The same for a process that is to be started in a running container. */
bool oci_prepare_process(json_t *process, const struct oci_options *options, struct error *error);
