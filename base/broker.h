/*
 * The file broker: a process that opens the resolver's files for the proxy, which can open none.
 *
 * Landlock and bind mounts hold on to a file, not to its name, so under either the proxy would lose
 * resolv.conf when it is replaced, unless it could read all of /etc. The broker opens by name.
 */
#pragma once

/* The broker's work. It returns once the other end of the channel has closed. */
void broker_serve(int channel);

/* From now on, fopen() in this process gets the resolver's files from the broker on the channel. */
void broker_connect(int channel);
