/*
 * Keeps secrets from the sandbox during one exchange with a host of theirs. On the way up, over
 * verified TLS only, placeholders in the head become values. On the way down, values become
 * placeholders.
 */
#pragma once

#include "proxy/request/request.h"

/* NULL unless the request's host has a secret. It copies what it needs of the policy. */
struct secret_filter *secret_filter_new(struct request *request);
/* For both, NULL is fine. */
size_t secret_filter_memory(const struct secret_filter *secrets);
void secret_filter_free(struct secret_filter *secrets);

/* The head to send in place of this one. It lives in the secret filter. */
const struct head *secret_filter_inject(struct secret_filter *secrets, struct request *request,
                                        const struct head *head);

/* Where the body may change, the response no longer has a length. */
void secret_filter_redact_head(struct secret_filter *secrets, struct head *response,
                               struct arena *arena);
void secret_filter_redact_fields(struct secret_filter *secrets, struct fields *fields,
                                 struct arena *arena);
/* What can be passed on so far, which is valid until the next call. With `is_last`, all of it. */
struct span secret_filter_redact_body(struct secret_filter *secrets, struct span data,
                                      bool is_last);
/* Whether secret_filter_redact_body() has more to give without more data. */
bool secret_filter_has_more(const struct secret_filter *secrets);
/* NULL, or why the response must go no further. */
const char *secret_filter_problem(const struct secret_filter *secrets);
