/*
 * Finds the credentials in a request to a host of an exclusive secret. The only ones that may pass
 * are placeholders, in places where postern replaces them. Any other is a foreign credential.
 */
#pragma once

#include "rules/engine.h"

/*
 * Makes `*decision` a denial if the header fields or the query have a foreign credential. Its
 * detail is a constant that says where, so it never repeats the request's text.
 */
void credentials_judge(const struct policy *policy, const struct facts *facts,
                       struct decision *decision);
/* Whether a trailer field has a credential. Placeholders count, since none is replaced there. */
bool credentials_are_in_trailer(const struct policy *policy, const struct host *host,
                                struct span name, struct span value);
/* Appends the value of a Cookie field, without the cookies of CDNs and load balancers. */
void credentials_drop_cdn_cookies(struct span cookies, struct buffer *out);
