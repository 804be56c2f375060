/*
 * What a named sandbox keeps across restarts of the proxy, in a file of text: a line of fixed width
 * with the bytes that it has used of its limits, and then its names in the order of their
 * addresses.
 */
#pragma once

#include "proxy/dns/names.h"
#include "proxy/meter.h"

struct ledger {
    int fd;
    size_t size;       /* up to the end of the last whole line */
    uint64_t up, down; /* as last written */
};

/*
 * Takes over `fd`, and reads it into the names and the meter, which are new. Later names go to it.
 */
bool ledger_open(struct ledger *ledger, int fd, struct names *names, struct meter *meter);
void ledger_save(struct ledger *ledger, const struct meter *meter);
void ledger_close(struct ledger *ledger, const struct meter *meter);
