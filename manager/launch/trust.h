/* Whom the proxy trusts, and making the sandbox's tools trust the proxy. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "manager/launch/environment.h"
#include "netns/mounts.h"

/* Where systems keep their stores. Each list ends with NULL. */
extern const char *const SYSTEM_BUNDLES[], *const JAVA_STORES[];

/* The roots that origins are verified against: SSL_CERT_FILE, or the system's. */
struct roots {
    const char *file;        /* its real path; NULL if the system has none */
    const char *system_file; /* the same for the system's */
    struct buffer pem;
    bool is_extended;
};

bool roots_load(struct roots *roots, struct arena *arena, struct error *error);
void roots_extend(struct roots *roots, struct span pem);
void roots_free(struct roots *roots);

/*
 * Each tool in the sandbox gets what it trusted before, plus the roots, plus the CA's PEM, which
 * may be empty. Tools that have no variable for it get it by a mount over the system's store.
 */
void trust_setup(const struct roots *roots, struct span ca, struct mount_plan *mounts,
                 struct environment *environment);
/* Points every tool's variable at one bundle. */
void trust_set_bundle_variables(struct environment *environment, const char *path);
