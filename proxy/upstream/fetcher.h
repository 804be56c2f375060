/*
 * Sends a backend's sub-requests to their origins, one at a time, and reads the redirects that they
 * get. The backend decides which redirects to follow, and what each sub-request carries.
 */
#pragma once

#include "proxy/request/exchange.h"

/* A zeroed fetcher is ready. Its texts are in the arena of the client's request. */
struct fetcher {
    struct exchange exchange; /* the latest sub-request's */
    const char *url;          /* of that sub-request, without the query */
    unsigned redirects;
    bool is_open;
};

/* Returns false unless the text is an HTTP or HTTPS URL. An empty path becomes "/". */
bool fetcher_parse_url(const char *text, struct url *url);
/* Ends the previous sub-request, and begins the next. The head is borrowed. */
void fetcher_begin(struct fetcher *fetcher, struct request *parent, const struct url *url,
                   const struct head *head, struct subrequest_options options);
/* As exchange_receive(), but it also opens the exchange, and skips interim responses. */
enum response_event fetcher_receive(struct fetcher *fetcher, struct span *data);

/* The next three are for after RESPONSE_HEAD. */

/* The whole URL that the response redirects to. NULL if there is none, or the request had a body.
 */
const char *fetcher_find_redirect(const struct fetcher *fetcher);
/* Puts that URL into Location, because the client would resolve a relative one against its own. */
void fetcher_pass_redirect(struct fetcher *fetcher, const char *target);
/* Counts a redirect. Fails the request, and returns false, if it must not be followed. */
bool fetcher_count_redirect(struct fetcher *fetcher, const char *target);

/* Releases the connection. The sub-request's end is logged with the next one, or the parent's. */
void fetcher_stop(struct fetcher *fetcher);
