/*
 * A named sandbox is described by one JSON object. It grows from the request that made it, is kept
 * in the state directory, and goes to the proxy. Beyond what docs/control.md lists, it has:
 *
 *   version         of this format: 1
 *   boot            the kernel's boot id
 *   inode, cookie   which namespace the workload is in, and which one the listeners are in
 *   pool            its synthetic addresses, which a reload cannot move
 *   files           in base64, the snapshot of what its policy was read from
 *   grants          as grant.h has them
 */
#pragma once

#include "base/json_object.h"
#include "rules/load.h"

enum {
    SANDBOX_SPEC_VERSION = 1
};

/* The "policy" of a request, for the POLICY flags. NULL on an error. */
json_t *sandbox_spec_policy_from_sources(const struct policy_sources *sources, struct error *error);
/* Checks what a request's "policy" and "labels" hold. */
bool sandbox_spec_check(const json_t *request, struct error *error);
/* Checks a spec that was read from the state directory, from the file NAME.json. */
bool sandbox_spec_check_stored(const json_t *spec, struct span name, struct error *error);

/*
 * Its policy as of now, from the snapshot. The caller holds the result, which is NULL on an error.
 */
struct policy *sandbox_spec_compile(const json_t *spec, struct policy *server, struct error *error);
/* The same from the disk. On success the spec has the new snapshot. */
struct policy *sandbox_spec_reread(json_t *spec, struct policy *server, struct error *error);
/* The same, but only what the snapshot lacks: a new grant may need a client's configuration. */
struct policy *sandbox_spec_extend(json_t *spec, struct policy *server, struct error *error);
/* Equal for two descriptions that compile to the same policy under one server's. */
void sandbox_spec_policy_key(const json_t *spec, char key[SHA256_TEXT]);

bool sandbox_spec_is(const json_t *spec, const char *kind);
struct range sandbox_spec_pool(const json_t *spec);
