/* A named sandbox's network namespaces, as its description gives them. */
#pragma once

#include "base/door.h"
#include "manager/sandboxes/description.h"

/* Makes them, with their link, and notes in the description where they are. */
bool site_make(json_t *description, struct error *error);
/* Lets go of those that site_make() made. */
void site_clear(const json_t *description);
/* What is at its path now is someone else's, even if it has the same number. */
void site_disown(json_t *description);

/*
 * False once the workload has ended. If only its first process has, it goes by another from now on.
 */
bool site_is_there(json_t *description);

/* Raises the fence, and opens the doors. The error's code is ESTALE if the namespace is another. */
bool site_build(json_t *description, const struct policy *policy, struct arena *arena,
                struct doors *doors, struct error *error);
bool site_raise_fence(const json_t *description, const struct policy *policy, struct error *error);
/* It changes if the fence must. */
void site_fence_key(const struct policy *policy, char key[SHA256_TEXT]);
