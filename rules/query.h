/* The parameters of a URL's query, and the `query` key. */
#pragma once

#include "rules/facts.h"
#include "rules/policy.h"

enum {
    QUERY_MAX_PARAMETERS = 256 /* where a rule reads them */
};

struct query_parameter {
    struct span name, value; /* as sent */
};

/*
 * Takes the next parameter off `rest`, which starts as a URL's query with its question mark. Some
 * origins also split at a semicolon, so a "name=" after one is given as a parameter too.
 */
bool query_take_parameter(struct span *rest, struct query_parameter *parameter);
/* Appends the text with each + and %XX decoded. */
void query_decode(struct span text, struct buffer *out);

bool query_has_too_many(struct span query);
/*
 * Whether the query has a parameter that a denial lists, or that an allow rule does not. If so,
 * `*name` gets its name as sent. Too many parameters, or a query in an override header, also stop
 * the request, and leave `*name` zeroed.
 */
bool query_stops_request(const struct string_list *names, const struct facts *facts, bool for_deny,
                         struct span *name);
