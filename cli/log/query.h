/* What `postern log` was asked, and its verbs. Each returns the exit status, or -1 and an error. */
#pragma once

#include "audit/read/selection.h"
#include "rules/policy.h"

struct query {
    struct reading reading;
    struct filter filter;
    struct policy *policy; /* empty unless one was given */

    bool as_json, as_cyclonedx;
    bool as_html;
    bool lists_all;
    struct choices heads;
    bool takes_partial;
};

int log_show(struct query *query, struct error *error);
int log_verify(struct query *query, struct error *error);
int log_report(struct query *query, struct error *error);
int log_packages(struct query *query, struct error *error);
int log_suggest(struct query *query, struct error *error);
