/* SRV, TXT and MX records: read from a name server's response, and written anew for a sandbox. */
#pragma once

#include "proxy/dns/message.h"

enum {
    DNS_MAX_RECORD_BYTES = 16 * 1024
};

/*
 * Adds the response's records of this type, and nothing else of it, as records of the question's
 * own name. Returns NULL, or what is wrong. An empty `response` has none.
 */
const char *dns_records_read(struct span response, uint16_t type, struct dns_records *records);
