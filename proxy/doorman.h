/* Serves one of a sandbox's doors: accepts its connections, and starts each in the right phase. */
#pragma once

#include "base/door.h"
#include "proxy/lobby.h"

/* Takes over the door's descriptor. It must be freed before its sandbox. */
struct doorman *doorman_new(struct sandbox *sandbox, const struct door *door);
/* The same for a listener that many clients and workers share. */
struct doorman *doorman_new_shared(struct worker *worker, struct lobby *lobby, int fd);
/* First takes in the packets, and a shared listener's connections, that are still waiting. */
void doorman_free(struct doorman *doorman);
