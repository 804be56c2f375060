/*
 * `postern cni install`: runs beside the server on a Kubernetes node, and keeps the plugin there.
 */
#pragma once

/* Returns the exit status. */
int cni_install(char **arguments);
