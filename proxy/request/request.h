/*
 * One thing that a sandbox asks for: an HTTP request, or a connection. However it arrived, it
 * becomes one of these and passes proxy/request/gate.h. It gets exactly one record of its verdict
 * and, if it was allowed, one of its end; and so does each sub-request that request_retarget()
 * makes of it.
 */
#pragma once

#include "proxy/http/message.h"
#include "proxy/listen/client.h"
#include "proxy/upstream/resolver.h"

enum stage {
    STAGE_NEW,
    STAGE_LOGGING_LOOKUP,
    STAGE_RESOLVING,
    STAGE_EVALUATED,
    STAGE_LOGGING,
    STAGE_AUTHORIZED,
    STAGE_FAILED, /* refused, or allowed and then broken: `failure` says which */
};

struct failure {
    enum reason reason;
    int status;
    const char *detail;
    const char *timeout; /* which one fired */
    const struct explanation *explanation;
};

struct request {
    struct client *client;
    struct sandbox *sandbox; /* the client's, as is the task */
    struct task *task;
    LIST_ENTRY(request) link;
    struct arena arena;

    /* What is asked. A connection has no method. */
    enum event_kind event;
    struct url url;
    struct span method;
    const char *protocol;    /* if not the URL's scheme */
    unsigned other_schemes;  /* what a connection may yet turn out to carry instead */
    uint64_t declared_bytes; /* what it says it will upload */
    bool has_ech;

    /* For a squid.conf's conditions and logs. All may be empty or NULL. */
    struct fields fields;
    const char *version, *server_name, *media_type;
    const struct lookup *all_addresses; /* in the arena, once the name has been looked up */

    /* For a registry. All may be NULL. */
    const struct rule *implicit_allow_rule; /* as in the facts */
    const char *purpose;                    /* of a sub-request that the client did not ask for */
    const struct ecosystem *ecosystem;

    /* Its way through the gate. Once judged, `lookup` holds only the addresses that passed. */
    enum stage stage;
    struct decision decision;
    struct lookup lookup;
    const struct parent *parent; /* in the arena, since it must outlast a reload; NULL if direct */
    struct log_ack log_ack;
    struct timer timer; /* for the look-up and the connection */
    uint64_t id;        /* 0 until it is logged as allowed */

    /* How it went. */
    int64_t began;
    bool is_dialling;
    struct address dialled;
    int status;
    uint64_t bytes_up, bytes_down;
    uint64_t overhead; /* what was sent besides `bytes_up`: heads, trailers, framing and names */
    bool is_complete;
    const char *secrets; /* the names of those that it was sent with; or NULL */
    const char *note;    /* the `detail` of its end record, unless it fails; or NULL */
    struct failure failure;
};

/* The client's task is woken whenever the request can go on. */
struct request *request_new(struct client *client, enum event_kind event);
/* Follows its client to another sandbox. */
void request_move(struct request *request, struct sandbox *sandbox);
/* Logs the end of what it was, if that was allowed, and starts it anew before the gate. */
void request_retarget(struct request *request, const struct url *url, struct span method,
                      const struct rule *implicit_allow_rule, const char *purpose);
/* Cancels its look-up, its log ack and its timer. */
void request_stop_waiting(struct request *request);
/* The bytes that it holds. NULL is fine. */
size_t request_memory(const struct request *request);
/* Logs its end. NULL is fine. */
void request_free(struct request *request);
/* Frees a tunnel without a record, because the requests inside it will each have one. */
void request_discard(struct request *request);

/* Whether it goes to the parent as a whole URL. All else goes through CONNECT. */
bool request_uses_absolute_form(const struct request *request);
/* The facts so far. `address` may be NULL. */
struct facts request_facts(const struct request *request, const struct address *address);

/* Logs that it is allowed. With `awaited`, its log ack says when that has been written. */
void request_log_allowed(struct request *request, bool awaited);
/* Refuses it as its `decision` says. `address` is the one to blame, or NULL. */
void request_deny(struct request *request, const struct address *address);
/*
 * Refuses it or, if it has been allowed, ends it. Only the first failure counts. `detail` may be
 * NULL, and must last as long as the request; a `status` of 0 means the reason's usual one.
 */
void request_fail(struct request *request, enum reason reason, int status, const char *detail);
void request_time_out(struct request *request, enum timeout timeout);
void request_fail_limit(struct request *request, enum limit limit);
/*
 * Charges bytes to LIMIT_UPLOAD or LIMIT_DOWNLOAD before they pass. If they do not fit, it fails.
 */
bool request_charge(struct request *request, enum limit limit, uint64_t bytes);
/* The same for bytes to send that are not part of `bytes_up`. */
bool request_charge_overhead(struct request *request, uint64_t bytes);

/* Logs a tunnel that has closed without a request in it. */
void request_log_unused_tunnel(struct client *client, const struct url *tunnel);
