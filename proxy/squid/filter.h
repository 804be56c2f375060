/*
 * What Squid does to messages: accelerator ports, changes to header fields, and its access log.
 * The filter does nothing unless the policy is a squid.conf.
 */
#pragma once

#include "proxy/request/filter.h"

extern const struct filter SQUID_FILTER;
