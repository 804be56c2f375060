/* Squid's access_log, beside our own. No request waits for it. */
#pragma once

#include "proxy/request/request.h"

/* For a request that has ended, under a policy from squid.conf. */
void access_log_add(const struct request *request);
