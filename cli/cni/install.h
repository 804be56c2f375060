/*
 * `postern cni install` runs beside the server on a Kubernetes node, and keeps the CNI plugin
 * installed.
 */
#pragma once

/* Returns the exit status. */
int cni_install(char **arguments);
