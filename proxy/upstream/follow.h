/*
 * The backend for a request that a rule with `follow` matches. It sends the request as it is, and
 * fetches the target of each listed redirect as a sub-request. The client gets the last response.
 */
#pragma once

#include "proxy/request/backend.h"

extern const struct backend FOLLOW_BACKEND;
