/*
 * A worker with one sandbox and one client, for tests of the request path. The resolver and the
 * log's writer are fakes that act only when a test tells them to, so nothing touches the network
 * or the disk. The linker puts them in place: see `fixture_wraps` in Makefile.am.
 */
#pragma once

#include "proxy/request/exchange.h"

/* Only one may exist at a time. */
struct fixture {
    struct proxy_shared shared;
    struct worker worker;
    struct usage usage;
    struct sandbox *sandbox;
    struct client *client;
    struct pipeline pipeline; /* it starts out empty */

    struct buffer log;           /* the records that have been written */
    LIST_HEAD(, lookup) lookups; /* that wait for fixture_answer() */
    size_t lookup_count;         /* of all that have been sent */
};

/* `policy` is YAML or, if it begins with "http_port", a squid.conf. See fuzz_add_files(). */
void fixture_init(struct fixture *fixture, const char *policy);
void fixture_reload(struct fixture *fixture, const char *policy);
/* The requests must have been freed. */
void fixture_free(struct fixture *fixture);

/* A request, or for a tcp:// URL a tunnel. NULL if the URL is invalid. The texts are copied. */
struct request *fixture_request(struct fixture *fixture, struct span method, struct span url);
/* Runs the tasks that are ready, and never blocks. */
void fixture_turn(struct fixture *fixture);
/* Writes the queued records, or fails to, and tells the requests that wait for them. */
void fixture_write_log(struct fixture *fixture, bool succeeds);
/* How many written records contain both texts. */
size_t fixture_count_records(const struct fixture *fixture, const char *text, const char *other);
/* Ends all pending lookups with the addresses, which are separated by spaces. */
void fixture_answer(struct fixture *fixture, struct span addresses, bool is_partial);
