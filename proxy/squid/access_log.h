/* Writes Squid's access_log, in addition to the audit log. No request waits for it. */
#pragma once

#include "proxy/request/request.h"

/* Logs a request that has ended. The policy must be a squid.conf. */
void access_log_add(const struct request *request);
