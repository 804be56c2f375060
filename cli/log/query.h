/* What `postern log` was asked, and its verbs. Each returns the exit status, or -1 and an error. */
#pragma once

#include "audit/read/filter.h"
#include "rules/policy.h"

struct log_query {
    struct reader_options reader_options;
    struct log_filter filter;
    struct policy *policy; /* empty unless one was given */

    bool as_json, as_cyclonedx;
    bool as_html;
    bool lists_all;
    struct choices heads;
    bool takes_partial;
};

int log_show(struct log_query *query, struct error *error);
int log_verify(struct log_query *query, struct error *error);
int log_report(struct log_query *query, struct error *error);
int log_packages(struct log_query *query, struct error *error);
int log_suggest(struct log_query *query, struct error *error);
