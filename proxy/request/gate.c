#include "proxy/request/gate.h"

#include <string.h>

#include "proxy/request/overrides.h"
#include "proxy/sandbox/memory_budget.h"
#include "rules/squid/config.h"

static struct decision decide_as(const struct request *request, enum scheme scheme,
                                 const struct address *address)
{
    struct facts facts = request_facts(request, address);
    struct url url = request->url;

    url.scheme = scheme;
    facts.url = &url;
    return engine_decide(request->sandbox->policy, &facts);
}

struct decision gate_preview(const struct request *request, enum scheme scheme)
{
    return decide_as(request, scheme, request->lookup.count ? request->lookup.addresses : NULL);
}

bool gate_denies(const struct request *request, const struct url *url, struct span method)
{
    struct facts facts = {.url = url, .method = method, .local = &request->sandbox->worker->local};

    return engine_decide(request->sandbox->policy, &facts).answer == ANSWER_DENY;
}

static struct decision decide(const struct request *request, const struct address *address)
{
    return decide_as(request, request->url.scheme, address);
}

/* A connection is not denied while it could still pass as something else. */
static bool could_pass_otherwise(const struct request *request, const struct address *address)
{
    for (unsigned scheme = SCHEME_HTTP; scheme <= SCHEME_HTTPS; scheme <<= 1)
        if ((request->other_schemes & scheme) &&
            decide_as(request, scheme, address).answer != ANSWER_DENY)
            return true;
    return false;
}

/* Only for a name that a rule spells out: under "*", "db" would get round a denial of db.corp. */
static bool uses_search_domains(const struct request *request)
{
    const struct squid *squid = request->sandbox->policy->squid;

    return !strchr(request->url.host.name, '.') &&
           (squid ? squid->searches
                  : request->decision.rule->conditions[0].host.match == HOST_EXACT);
}

static void begin_resolving(struct request *request)
{
    request->stage = STAGE_RESOLVING;
    if (request->lookup.state == LOOKUP_PENDING)
        timer_set(&request->timer, request->sandbox->policy->timeouts[TIMEOUT_DNS]);
}

static void refuse_for_log_share(struct request *request)
{
    /* The writer then looks at the disk again, which may have room by now. */
    log_queue_retry(&request->sandbox->worker->log_queue);
    request_fail(request, REASON_LOG_SHARE, 0, NULL);
}

/* False if it has been refused. A tunnel that is inspected leaves the rate to its requests. */
static bool is_within_limits(struct request *request, bool counts)
{
    struct usage *usage = request->sandbox->usage;
    const uint64_t *limits = request->sandbox->policy->limits;

    if (request->client->is_over_limit)
        request_fail_limit(request, LIMIT_CONNECTIONS);
    else if (memory_budget_pressure(request->sandbox) >= PRESSURE_REFUSE)
        request_fail_limit(request, LIMIT_MEMORY);
    else if (log_share_is_spent(request->sandbox))
        refuse_for_log_share(request);
    else if (!quota_has_room(&usage->up, limits[LIMIT_UPLOAD], request->declared_bytes + 1))
        request_fail_limit(request, LIMIT_UPLOAD);
    else if (!quota_has_room(&usage->down, limits[LIMIT_DOWNLOAD], 1))
        request_fail_limit(request, LIMIT_DOWNLOAD);
    else if (counts && !usage_take_request(usage, limits[LIMIT_REQUESTS], request->task->loop->now))
        request_fail_limit(request, LIMIT_REQUESTS);
    return request->stage != STAGE_FAILED;
}

/* False if the request has failed. */
static bool choose_route(struct request *request)
{
    const struct parent *parent =
        request->decision.parent ? request->decision.parent
                                 : policy_parent_for(request->sandbox->policy, &request->url.host);

    if (!parent)
        return true;
    struct parent *copy = arena_new(&request->arena, sizeof(*copy));
    *copy = (struct parent){.host = parent->host,
                            .port = parent->port,
                            .resolves = parent->resolves,
                            .number = parent->number,
                            .is_origin = parent->is_origin};
    if (parent->authorization)
        copy->authorization = arena_format(&request->arena, "%s", parent->authorization);
    request->parent = copy;
    if (request_uses_absolute_form(request) && parent->authorization &&
        span_is_nocase(request->method, "TRACE"))
        request_fail(request, REASON_BAD_REQUEST, 403, "TRACE could echo the parent's credentials");
    return request->stage != STAGE_FAILED;
}

static void begin_lookup(struct request *request)
{
    struct worker *worker = request->sandbox->worker;
    const struct host *host = &request->url.host;
    struct record record = {.event = EVENT_DNS,
                            .host = host->name,
                            .protocol = "resolver",
                            .bytes_sent = strlen(host->name)};

    if (!choose_route(request))
        return;
    if (host->address.family) {
        request->lookup =
            (struct lookup){.state = LOOKUP_DONE, .addresses = {host->address}, .count = 1};
        begin_resolving(request);
    } else if (request->parent && request->parent->resolves) {
        request->stage = STAGE_EVALUATED;
    } else if (resolver_join(worker->resolver, host, uses_search_domains(request),
                             request->sandbox->identity, &request->lookup, request->task)) {
        begin_resolving(request);
    } else if (request_charge(request, LIMIT_UPLOAD, record.bytes_sent)) {
        decision_to_record(&request->decision, &record);
        sandbox_fill_record(request->sandbox, &record);
        sandbox_log_awaited(request->sandbox, &record, &request->log_ack, request->task);
        request->stage = STAGE_LOGGING_LOOKUP;
    }
}

/* True once the record has been written. The request fails if it cannot be, or not in time. */
static bool is_logged(struct request *request)
{
    if (request->log_ack.state == LOG_ACK_WRITTEN) {
        timer_stop(&request->timer);
        return true;
    }
    if (request->log_ack.state == LOG_ACK_FAILED || timer_expired(&request->timer)) {
        request->sandbox->worker->shared->log_is_failing = true;
        request_fail(request, REASON_LOG_UNWRITABLE, 0, NULL);
    } else if (!request->timer.deadline) {
        timer_set(&request->timer, request->sandbox->policy->timeouts[TIMEOUT_REQUEST]);
    }
    return false;
}

/* False while the request must wait for its sandbox's share of the log, or if it has failed. */
static bool has_log_share(struct request *request)
{
    if (log_share_wait(request->sandbox, &request->log_ack, request->task))
        return is_logged(request);
    timer_stop(&request->timer);
    return true;
}

/* Under squid.conf the addresses can decide the route. A cache_peer is then asked by name. */
static void follow_verdict(struct request *request)
{
    request->stage = STAGE_EVALUATED;
    if (request->decision.parent && choose_route(request))
        request->lookup.count = 0;
}

/* Keeps only the addresses that pass. True if the rules need to see more. */
static bool judge_addresses(struct request *request)
{
    struct lookup *lookup = &request->lookup;
    struct address first = lookup->addresses[0];
    struct address passed[LOOKUP_MAX_ADDRESSES];
    struct decision verdict = {0};
    size_t count = 0;

    for (size_t i = 0; i < lookup->count; i++) {
        struct decision decision = decide(request, &lookup->addresses[i]);
        if (decision.answer == ANSWER_NEED_REQUEST)
            return true;
        if (!i || (decision.answer == ANSWER_ALLOW && !count))
            verdict = decision;
        if (decision.answer == ANSWER_ALLOW && decision.parent == verdict.parent)
            passed[count++] = lookup->addresses[i];
    }
    for (size_t i = 0; !count && i < lookup->count; i++)
        if (could_pass_otherwise(request, &lookup->addresses[i]))
            return true;
    if (!count && lookup->is_partial) { /* the other family may yet have one that passes */
        resolver_await_whole(request->sandbox->worker->resolver, &request->url.host,
                             request->sandbox->identity, lookup, request->task);
        request->all_addresses = NULL;
        begin_resolving(request);
        task_wake(request->task);
        return false;
    }
    memcpy(lookup->addresses, passed, count * sizeof(passed[0]));
    lookup->count = count;
    request->decision = verdict;
    if (count)
        follow_verdict(request);
    else
        request_deny(request, &first);
    return false;
}

/* To Squid, a name without an address is in no range. True if the rules need to see more. */
static bool judge_without_address(struct request *request)
{
    if (request->sandbox->policy->squid)
        request->decision = decide(request, NULL);
    if (request->decision.answer == ANSWER_NEED_REQUEST)
        return true;
    if (request->decision.answer == ANSWER_DENY) {
        request_deny(request, NULL);
    } else if (request->decision.parent) {
        lookup_cancel(&request->lookup);
        follow_verdict(request);
    } else {
        request_log_allowed(request, false);
        if (request->lookup.state == LOOKUP_DONE)
            request_fail(request, REASON_DNS_ERROR, 0, request->lookup.problem);
        else
            request_time_out(request, TIMEOUT_DNS);
    }
    return false;
}

bool gate_precheck(struct request *request)
{
    if (!has_log_share(request))
        return false;
    request->decision = decide(request, NULL);
    if (request->decision.answer == ANSWER_DENY)
        request_deny(request, NULL);
    return request->stage != STAGE_FAILED && is_within_limits(request, false);
}

enum gate_result gate_evaluate(struct request *request)
{
    if (request->client->is_revoked)
        request_fail(request, REASON_REVOKED, 0, NULL);
    if (request->stage == STAGE_NEW && has_log_share(request)) {
        request->decision = decide(request, NULL);
        if (request->decision.answer == ANSWER_NEED_REQUEST ||
            (request->decision.answer == ANSWER_DENY && could_pass_otherwise(request, NULL)))
            return is_within_limits(request, false) ? GATE_INSPECT : GATE_DENY;
        if (request->decision.answer == ANSWER_DENY)
            request_deny(request, NULL);
        else if (!request->sandbox->policy->squid)
            overrides_check(request);
        if (request->stage != STAGE_FAILED && is_within_limits(request, true))
            begin_lookup(request);
    }
    if (request->stage == STAGE_LOGGING_LOOKUP && is_logged(request)) {
        resolver_ask(request->sandbox->worker->resolver, &request->url.host,
                     uses_search_domains(request), request->sandbox->identity, &request->lookup,
                     request->task);
        begin_resolving(request);
    }
    if (request->stage == STAGE_RESOLVING) {
        if (request->lookup.state != LOOKUP_DONE && !timer_expired(&request->timer) &&
            !request->all_addresses)
            return GATE_WAIT;
        timer_stop(&request->timer);
        if (request->sandbox->policy->squid && !request->all_addresses)
            request->all_addresses =
                (void *)arena_copy(&request->arena, &request->lookup, sizeof(request->lookup));
        if ((request->lookup.count ? judge_addresses : judge_without_address)(request))
            return GATE_INSPECT;
    }
    if (request->stage == STAGE_FAILED)
        return GATE_DENY;
    return request->stage >= STAGE_EVALUATED ? GATE_ALLOW : GATE_WAIT;
}

/* False while the sandbox has its share of the log's queue, or if the request has failed. */
static bool may_be_logged(struct request *request)
{
    if (!has_log_share(request))
        return false;
    if (log_share_is_spent(request->sandbox))
        refuse_for_log_share(request);
    return request->stage != STAGE_FAILED;
}

enum gate_result gate_authorize(struct request *request)
{
    enum gate_result gate = gate_evaluate(request);

    if (gate != GATE_ALLOW)
        return gate;
    if (request->stage == STAGE_EVALUATED && may_be_logged(request)) {
        request_log_allowed(request, true);
        request->stage = STAGE_LOGGING;
    }
    if (request->stage == STAGE_LOGGING && is_logged(request))
        request->stage = STAGE_AUTHORIZED;
    if (request->stage == STAGE_FAILED)
        return GATE_DENY;
    return request->stage == STAGE_AUTHORIZED ? GATE_ALLOW : GATE_WAIT;
}

void gate_grant_loopback(struct request *request, enum reason reason, const char *detail)
{
    request->decision =
        (struct decision){.answer = ANSWER_ALLOW, .reason = reason, .detail = detail};
    request->lookup =
        (struct lookup){.state = LOOKUP_DONE,
                        .addresses = {address_loopback(AF_INET), address_loopback(AF_INET6)},
                        .count = 2};
    if (is_within_limits(request, true))
        request->stage = STAGE_EVALUATED;
}

/* For a request that the old policy had allowed: drops the addresses that the new one closes. */
static bool is_still_allowed(struct request *request)
{
    struct lookup *lookup = &request->lookup;
    size_t before = lookup->count;

    if (!before) /* they are the parent's business */
        return decide(request, NULL).answer ==
               (request->sandbox->policy->squid ? ANSWER_ALLOW : ANSWER_NEED_ADDRESS);
    lookup->count = 0;
    for (size_t i = 0; i < before; i++)
        if (decide(request, &lookup->addresses[i]).answer == ANSWER_ALLOW)
            lookup->addresses[lookup->count++] = lookup->addresses[i];
    if (request->is_dialling)
        return lookup->count == before;
    return request->dialled.family ? decide(request, &request->dialled).answer == ANSWER_ALLOW
                                   : lookup->count > 0;
}

void gate_reevaluate(struct request *request)
{
    bool was_judged = request->stage >= STAGE_EVALUATED;

    request->decision.rule = request->decision.nearest = NULL; /* they go with the old policy */
    request->decision.parent = NULL;
    if (request->stage == STAGE_NEW || request->stage == STAGE_FAILED)
        return;
    if (!request->id && !request->client->is_revoked) {
        /* Nothing has been logged or sent for it, so it simply starts over. */
        request_stop_waiting(request);
        request->lookup.count = 0;
        request->parent = NULL;
        request->all_addresses = NULL;
        request->stage = STAGE_NEW;
    } else {
        if (was_judged && !request->client->is_revoked && is_still_allowed(request))
            return;
        request_fail(request, REASON_REVOKED, 0, NULL);
    }
    task_wake(request->task);
}
