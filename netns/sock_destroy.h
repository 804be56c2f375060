/* Aborts the TCP connections that lead out of the current network namespace. */
#pragma once

#include "base/local_addresses.h"

/*
 * The fence stops their packets anyway. This only gives an error to a program that is waiting on
 * one. It does nothing if the kernel lacks CONFIG_INET_DIAG_DESTROY.
 */
void sock_destroy_outbound(const struct local_addresses *own);
