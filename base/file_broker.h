/*
 * The file broker is a process that opens the resolver's files for the proxy, because the proxy
 * cannot open any file itself.
 *
 * Landlock rules and bind mounts refer to an inode, not to a path. With either, the proxy would
 * lose resolv.conf when the file is replaced, unless it could read all of /etc. The broker opens
 * the path afresh for each request.
 */
#pragma once

#include "base/error.h"

/* The main function of the broker process. It exits when the other end of the channel closes. */
_Noreturn void file_broker_main(int channel);

/* Waits until the broker is ready. From then on, fopen() asks the broker for those files. */
bool file_broker_connect(int channel, struct error *error);
