/* The --help of `postern sandbox`, and of each of its verbs. */
#pragma once

#include <stdbool.h>

extern const char SANDBOX_HELP[];

void sandbox_print_help(const char *verb, bool takes_policy);
