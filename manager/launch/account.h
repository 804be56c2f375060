/* The user that `--user` names. */
#pragma once

#include "manager/launch/environment.h"
#include "netns/launch.h"

/*
 * `name` is USER or USER:GROUP, by name or by number. Sets HOME, USER and LOGNAME. Sets `*account`
 * to NULL if the process already runs as that user.
 */
bool account_find(const char *name, struct environment *environment, const struct account **account,
                  struct error *error);
