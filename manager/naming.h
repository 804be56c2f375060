/* Makes a sandbox resolve every name but its own through postern. */
#pragma once

#include "base/address.h"
#include "base/buffer.h"
#include "base/members.h"
#include "netns/view.h"

/* Covers resolv.conf, nsswitch.conf and hosts. */
void naming_furnish(const struct range *pool, struct view *view, struct arena *arena);
/*
 * Without `ends_search`, glibc searches the domain in the machine's name. With it, glibc repeats a
 * query that has failed.
 */
void naming_write_resolver(const struct range *pool, bool ends_search, struct buffer *out);

/* Both add to a list of the domains that a sandbox's resolver may append to names. */
void naming_add_search_domain(struct span domain, json_t *domains);
/* From a resolv.conf. Takes over `fd`, which may be -1. */
void naming_read_search_domains(int fd, json_t *domains);
