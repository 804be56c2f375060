/* http://postern.internal/, where a sandbox reads what it may reach and what it was refused. */
#pragma once

#include "proxy/request/backend.h"

extern const struct backend STATUS_BACKEND;
