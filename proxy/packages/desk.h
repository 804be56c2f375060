/* What the parts of a clerk share. */
#pragma once

#include <openssl/types.h>

#include "proxy/packages/clerk.h"
#include "proxy/packages/pantry.h"
#include "proxy/packages/spool.h"
#include "rules/packages/stock.h"

enum {
    DIGEST_KINDS = 4
};

/* From a step: go on at once. A leg's own interim responses are thereby passed over. */
#define PART_AGAIN PART_INTERIM

struct clerk {
    struct exchange *outer;
    struct request *request;   /* whose arena has all the texts here */
    struct policy *policy;     /* held, for the claim */
    struct policy *latest;     /* held: the sandbox's, when last looked at */
    const struct stock *judge; /* whose rules hold: the claim's, until a reload */
    struct pantry *pantry;     /* held */
    struct claim claim;
    struct url asked;         /* in normal form, and with only the query that is passed on */
    struct span spelled_path; /* as the client sent it, for the record of a refusal */
    int64_t began;
    enum part (*step)(struct clerk *clerk, struct span *data);
    struct timer pause; /* so that other tasks get their turn */
    struct buffer out;  /* for the client */
    size_t sent;        /* of that, in the last part */
    unsigned slices;
    bool has_silent_client;

    /* legs.c */
    struct exchange leg;
    struct head head;
    const char *leg_url, *accept;
    unsigned redirects;
    bool is_at_mirror, has_asked_for_body;
    bool has_strayed; /* a redirect has led to another origin */

    /* index.c */
    const char *catalog_url, *catalog_key;
    const struct registry *index_registry;
    struct catalog *catalog; /* while it is being read */
    bool is_fetching;
    struct waiter waiter;
    struct gzip_decoder *gzip;
    struct span unread;
    struct spool spool;
    struct edition edition;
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
enum part clerk_go(struct clerk *clerk, enum part (*step)(struct clerk *, struct span *));
enum part clerk_refuse(struct clerk *clerk, struct ruling ruling);
enum part clerk_yield(struct clerk *clerk);
/* With no body. */
enum part clerk_answer(struct clerk *clerk, int status);
/* Sends the edition. `notice` may be NULL. */
enum part clerk_publish(struct clerk *clerk, const char *notice);
struct span clerk_field(const struct clerk *clerk, const struct head *head, const char *name);

/* legs.c */
/* Aims the request at the URL. With `accept`, it is our own GET, and not the client's request. */
void leg_begin(struct clerk *clerk, const char *url, const char *accept);
/* Where the request goes, unless a catalog says: to the mirror, or with NULL as asked. */
const char *leg_plain_url(const struct clerk *clerk);
bool leg_is_mirrored(const struct clerk *clerk, const struct registry *registry);
/* As exchange_receive(), but it follows redirects, and has no interim responses. */
enum part leg_receive(struct clerk *clerk, struct span *data);
/* The step that relays a leg's response as it is. */
enum part leg_relay(struct clerk *clerk, struct span *data);
/* Makes the leg's head the client's. */
enum part leg_relay_head(struct clerk *clerk);

/* index.c */
enum part index_begin(struct clerk *clerk);
enum part index_send(struct clerk *clerk, struct span *data);
/* Adds the newest allowed version to a ruling. */
struct ruling index_add_advice(struct clerk *clerk, const struct catalog *catalog,
                               struct ruling ruling);
size_t index_memory(const struct clerk *clerk);
void index_free(struct clerk *clerk);

/* file.c. The catalog is NULL if the registry has none for it. */
enum part file_begin(struct clerk *clerk, const struct catalog *catalog);
/* Under the rules of a new policy. Its hash is still held to those that were locked at first. */
bool file_is_still_allowed(struct clerk *clerk);
void file_log(struct clerk *clerk, struct record record);
void file_free(struct clerk *clerk);
