/*
 * The signer: a child of the manager that holds the CA's key, and signs leaf certificates for the
 * proxy. Only the signer reads or makes the key, so no process that the manager forks can inherit a
 * copy. proxy/tls/sign_request.h has the protocol.
 */
#pragma once

#include <sys/types.h>

#include "base/buffer.h"
#include "base/error.h"

/* Where the CA comes from. Of these three sources, the first that is set is used. */
struct ca_source {
    const char *certificate_file, *key_file;
    const char *state_directory;
    const char *new_name; /* a new CA with this name, which is never stored */
};

/* A zeroed signer has no process. */
struct signer {
    pid_t pid;
    int channel;               /* for the proxy's workers to connect through */
    struct buffer certificate; /* the CA's, in PEM */
};

/* Returns once the signer has the CA. The signer dies with the caller. */
bool signer_start(struct signer *signer, const struct ca_source *source, struct error *error);
/* The descriptor for the proxy, or -1 if there is no signer. */
int signer_channel(const struct signer *signer);
bool signer_has_died(const struct signer *signer);
/* Leaves the signer zeroed. */
void signer_stop(struct signer *signer);
