/* Detects that the machine has been suspended, after which its connections may be dead. */
#pragma once

#include <stdint.h>

/* Returns the milliseconds that the machine has spent suspended since it booted. */
int64_t network_time_suspended(void);
