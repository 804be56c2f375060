/* Counts the bytes of an exchange, and charges them to limits.upload and limits.download. */
#pragma once

#include "proxy/request/filter.h"

extern const struct filter QUOTA_FILTER;
