/* What the parts of a registry handler share. */
#pragma once

#include <openssl/types.h>

#include "proxy/registry/handler.h"
#include "proxy/registry/index_cache.h"
#include "proxy/registry/spool.h"
#include "rules/packages/policy.h"

enum {
    DIGEST_KINDS = 4
};

/* From a step: go on at once. A sub-request's own interim responses are thereby passed over. */
#define RESPONSE_AGAIN RESPONSE_INTERIM

struct registry_handler {
    struct exchange *outer;
    struct request *request; /* whose arena has all the texts here */
    struct policy *policy;   /* held, for the claim */
    struct policy *latest;   /* held: the sandbox's, when last looked at */
    const struct package_policy
        *effective_rules;            /* whose rules hold: the claim's, until a reload */
    struct index_cache *index_cache; /* held */
    struct registry_match match;
    struct url asked;         /* in normal form, and with only the query that is passed on */
    struct span spelled_path; /* as the client sent it, for the record of a refusal */
    int64_t began;
    enum response_event (*step)(struct registry_handler *handler, struct span *data);
    struct timer pause; /* so that other tasks get their turn */
    struct buffer out;  /* for the client */
    size_t sent;        /* of that, in the last part */
    unsigned slices;
    bool has_silent_client;

    /* legs.c */
    struct exchange subrequest;
    struct head head;
    const char *subrequest_url, *accept;
    unsigned redirects;
    bool is_at_mirror, has_asked_for_body;
    bool left_origin; /* a redirect has led to another origin */

    /* index.c */
    const char *index_url, *index_key;
    const struct registry *index_registry;
    struct package_index *index; /* while it is being read */
    bool is_fetching;
    struct waiter waiter;
    struct gzip_decoder *gzip;
    struct span unread;
    struct spool spool;
    struct filtered_index filtered;
    size_t next_piece;

    /* file.c */
    EVP_MD_CTX *hashes[DIGEST_KINDS];
    bool was_judged, is_listed;
    struct release listed; /* only its date and its digest */
    struct digest *locked;
    size_t locked_count;
    bool is_whole;
};

/* clerk.c. Each of these ends a step. */
enum response_event
registry_handler_next_step(struct registry_handler *handler,
                           enum response_event (*step)(struct registry_handler *, struct span *));
enum response_event registry_handler_refuse(struct registry_handler *handler,
                                            struct package_verdict verdict);
enum response_event registry_handler_yield(struct registry_handler *handler);
/* With no body. */
enum response_event registry_handler_answer(struct registry_handler *handler, int status);
/* Sends the filtered index. `notice` may be NULL. */
enum response_event registry_handler_send_index(struct registry_handler *handler,
                                                const char *notice);
struct span registry_handler_field(const struct registry_handler *handler, const struct head *head,
                                   const char *name);

/* legs.c */
/* Aims the request at the URL. With `accept`, it is our own GET, and not the client's request. */
void subrequest_begin(struct registry_handler *handler, const char *url, const char *accept);
/* Where the request goes, unless an index says: to the mirror, or with NULL as asked. */
const char *subrequest_plain_url(const struct registry_handler *handler);
bool subrequest_is_mirrored(const struct registry_handler *handler,
                            const struct registry *registry);
/* As exchange_receive(), but it follows redirects, and has no interim responses. */
enum response_event subrequest_receive(struct registry_handler *handler, struct span *data);
/* The step that relays a sub-request's response as it is. */
enum response_event subrequest_relay(struct registry_handler *handler, struct span *data);
/* Makes the sub-request's head the client's. */
enum response_event subrequest_relay_head(struct registry_handler *handler);

/* index.c */
enum response_event index_begin(struct registry_handler *handler);
enum response_event index_send(struct registry_handler *handler, struct span *data);
/* Adds the newest allowed version to a verdict. */
struct package_verdict index_add_advice(struct registry_handler *handler,
                                        const struct package_index *index,
                                        struct package_verdict verdict);
size_t index_memory(const struct registry_handler *handler);
void index_free(struct registry_handler *handler);

/* file.c. The index is NULL if the registry has none for it. */
enum response_event artifact_begin(struct registry_handler *handler,
                                   const struct package_index *index);
/* Under the rules of a new policy. Its hash is still held to those that were locked at first. */
bool artifact_is_still_allowed(struct registry_handler *handler);
void artifact_log(struct registry_handler *handler, struct record record);
void artifact_free(struct registry_handler *handler);
