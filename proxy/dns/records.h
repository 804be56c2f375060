/* Reads SRV, TXT and MX records from a name server's response, and rewrites them for a sandbox. */
#pragma once

#include "proxy/dns/message.h"

enum {
    DNS_MAX_RECORD_BYTES = 16 * 1024
};

/*
 * Adds the response's records of this type to `records`, under the question's name. All else in the
 * response is dropped, and `response` may be empty. Returns NULL, or what is wrong.
 */
const char *dns_records_read(struct span response, uint16_t type, struct dns_records *records);
