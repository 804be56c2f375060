/* A container's config.json, and the processes in it, as the OCI runtime specification has them. */
#pragma once

#include "cli/oci/options.h"

/*
 * Like those of base/json_object.h, but they keep the specification's unsigned 64-bit numbers,
 * which jansson cannot hold. In between, such a number is a marked string.
 */
json_t *oci_read(int fd, const char *what, struct error *error);
json_t *oci_read_file(const char *path, struct error *error);
void oci_write(const json_t *document, struct buffer *out);

/* Every capability that the process has or could gain. */
json_t *oci_capabilities(const json_t *process);

/* Adds the hook that fences it, the variables and the mounts. A relative root lies in `bundle`. */
bool oci_prepare_config(json_t *config, const char *bundle, const struct oci_options *options,
                        struct error *error);
/* The same for a process that is to be started in a running container. */
bool oci_prepare_process(json_t *process, const struct oci_options *options, struct error *error);
/* Replaces the values of secrets in the words of a `runc exec` that has no process file. */
void oci_redact_command_line(char **words, struct oci_options *options);
