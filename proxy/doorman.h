/* Serves one of a sandbox's doors: accepts its connections, and starts each in the right phase. */
#pragma once

#include "base/door.h"
#include "proxy/sandbox.h"

/* Takes over the door's descriptor. It must be freed before its sandbox. */
struct doorman *doorman_new(struct sandbox *sandbox, const struct door *door);
/* Logs the packets that are still waiting to be reported. */
void doorman_free(struct doorman *doorman);
