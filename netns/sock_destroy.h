/* Ends the TCP connections that lead out of the caller's network namespace. */
#pragma once

#include "base/local_addresses.h"

/*
 * The fence stops their packets anyway. This tells a program that is only waiting, where the kernel
 * has CONFIG_INET_DIAG_DESTROY.
 */
void sock_destroy_outbound(const struct local_addresses *own);
