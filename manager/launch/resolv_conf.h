/* Makes a sandbox resolve names through postern, except for its own host name. */
#pragma once

#include "base/address.h"
#include "base/buffer.h"
#include "netns/mounts.h"
#include "rules/policy.h"

/* Adds mounts over resolv.conf, nsswitch.conf and hosts. */
void resolv_conf_setup(const struct range *pool, struct mount_plan *mounts, struct arena *arena);
/*
 * `ends_search` adds "search .". Without that line, glibc appends the domain of the machine's host
 * name. With it, glibc repeats a query that has failed.
 */
void resolv_conf_write(const struct range *pool, bool ends_search, struct buffer *out);

/* Both add to a list of the domains that a sandbox's resolver may append to names. */
void resolv_conf_add_search_domain(struct span domain, struct string_list *domains,
                                   struct arena *arena);
/* Reads a resolv.conf. Takes ownership of `fd`, which may be -1. */
void resolv_conf_read_search_domains(int fd, struct string_list *domains, struct arena *arena);
