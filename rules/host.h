/* The normal form of a host. Every name from a policy or a peer goes through host_parse(). */
#pragma once

#include "base/address.h"

enum {
    HOST_MAX_NAME = 253,
    AUTHORITY_TEXT = HOST_MAX_NAME + sizeof(":65535")
};

/* The host of the status pages, where a sandbox reads about itself. */
#define OWN_HOST "postern.internal"

struct host {
    char name[HOST_MAX_NAME + 1]; /* lower-case A-labels, or an address without brackets */
    struct address address;       /* the family is 0 for a name */
};

/* The parsers return NULL on success, and otherwise an error message. */

/* Takes a name, an IPv4 address, or an IPv6 address in brackets. */
const char *host_parse(struct span text, struct host *host);
/* For DNS and TLS, where a name is already in ASCII. */
const char *host_parse_ascii(struct span text, struct host *host);
/* Takes ":PORT" off the end of `text`. `*port` is 0 if there is none. */
const char *host_cut_port(struct span *text, uint16_t *port);
/* HOST or HOST:PORT. */
const char *host_parse_authority(struct span text, struct host *host, uint16_t *port);

void host_from_address(struct host *host, const struct address *address);
bool host_equal(const struct host *a, const struct host *b);
/* Formats HOST:PORT as a URL has it. A port of 0 is left out. */
const char *host_format(const struct host *host, uint16_t port, char text[AUTHORITY_TEXT]);
