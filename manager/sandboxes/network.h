/* A named sandbox's network namespaces, as its spec gives them. */
#pragma once

#include "base/sandbox_fd.h"
#include "manager/sandboxes/spec.h"

/* Makes them, with their link, and notes in the spec where they are. */
bool sandbox_net_create(json_t *spec, struct error *error);
/* Lets go of those that sandbox_net_create() made. */
void sandbox_net_destroy(const json_t *spec);
/* What is at its path now is someone else's, even if it has the same number. */
void sandbox_net_forget_path(json_t *spec);

/*
 * False once the workload has ended. If only its first process has, it goes by another from now on.
 */
bool sandbox_net_is_alive(json_t *spec);

/* Raises the fence, and opens the sandbox fds. The error's code is ESTALE if the namespace is
 * another. */
bool sandbox_net_build(json_t *spec, const struct policy *policy, struct arena *arena,
                       struct sandbox_fds *sandbox_fds, struct error *error);
bool sandbox_net_install_fence(const json_t *spec, const struct policy *policy,
                               struct error *error);
/* It changes if the fence must. */
void sandbox_net_fence_key(const struct policy *policy, char key[SHA256_TEXT]);
