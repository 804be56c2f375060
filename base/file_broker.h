/*
 * The file broker: a process that opens the resolver's files for the proxy, which can open none.
 *
 * Landlock and bind mounts hold on to a file, not to its name, so under either the proxy would lose
 * resolv.conf when it is replaced, unless it could read all of /etc. The broker opens by name.
 */
#pragma once

#include "base/error.h"

/* The broker's life, in a new process. It ends when the other end of the channel closes. */
_Noreturn void file_broker_main(int channel);

/* Waits until the broker is ready. From then on, fopen() gets the resolver's files from it. */
bool file_broker_connect(int channel, struct error *error);
