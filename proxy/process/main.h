/*
 * The main function of the proxy process, for `run` and `serve` alike. Start reading proxy/ here.
 * It drops privileges, starts the log and the threads, confines itself, and then runs the control
 * loop until the manager stops it.
 */
#pragma once

#include "proxy/process/state.h"

_Noreturn void proxy_main(struct proxy_state *proxy);
