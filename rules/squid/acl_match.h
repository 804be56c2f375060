/* Squid's kind of condition: a named list of values, any of which may match. */
#pragma once

#include "base/table.h"
#include "rules/facts.h"
#include "rules/policy.h"
#include "rules/squid/regex.h"

/* What of a request it looks at. */
enum acl_subject {
    ACL_SOURCE,
    ACL_DESTINATION,
    ACL_PORT,
    ACL_LISTENER,
    ACL_STEP,
    ACL_METHOD,
    ACL_PROTOCOL,
    ACL_HOST,
    ACL_SERVER_NAME,
    ACL_URL,
    ACL_PATH,
    ACL_FIELD,
    ACL_MANAGER,
    ACL_GROUP, /* other ACLs */
};

struct interval {
    struct address first, last;
};

struct acl_term {
    const struct acl *acl;
    bool negated;
};

/* All of its terms must hold. */
struct acl_line {
    struct acl_term *terms;
    size_t count;
};

/* It has the kind of values that suits its subject. */
struct acl {
    enum acl_subject subject;
    const char *type;  /* as written */
    const char *field; /* for ACL_FIELD */
    bool never_looks_up;

    struct interval *intervals; /* in order, and apart */
    size_t interval_count;
    struct ports numbers;
    struct string_list words;
    struct table domains; /* "example.com", or ".example.com" for that and all below */
    struct regex *regexes;
    size_t regex_count;
    struct acl_line *lines;
    size_t line_count;

    struct acl *next; /* in its configuration */
};

struct acl_query {
    const struct facts *facts;
    unsigned step;      /* of ssl_bump, from 1 to 3 */
    bool any_address;   /* go by all of the name's addresses, and not by the one at hand */
    bool has_read_path; /* set by a test */
};

/* UNKNOWN if it depends on an address that has not been looked up. `for_deny`: a match refuses. */
enum truth acl_test_line(const struct acl_line *line, struct acl_query *query, bool for_deny);

/* Once all values are in. */
void acl_finish(struct acl *acl);
/* The URL as Squid spells it. For a CONNECT, that is HOST:PORT. */
void acl_write_url(const struct facts *facts, bool with_query, struct buffer *out);
/* As the facts' `read_field`, but Host is what is sent on: the URL's authority. */
bool acl_read_field(const struct facts *facts, const char *name, struct buffer *out);
/* Decodes %XX as Squid does. */
void acl_unescape(struct span text, struct buffer *out);
