/* The sd_notify(3) protocol, without libsystemd. */
#pragma once

/* Sends a state such as "READY=1". Does nothing unless $NOTIFY_SOCKET is set. */
void notify_systemd(const char *state);
