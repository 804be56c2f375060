#include "proxy/request/request.h"

#include <stdlib.h>

#include "proxy/sandbox/memory_budget.h"
#include "proxy/squid/access_log.h"
#include "rules/packages/policy.h"
#include "rules/packages/recognize.h"

struct request *request_new(struct client *client, enum event_kind event)
{
    struct request *request = memory_new(sizeof(*request));

    request->client = client;
    request->sandbox = client->sandbox;
    request->task = &client->task;
    request->event = event;
    request->began = client->task.loop->now;
    timer_init(&request->timer, request->task);
    LIST_INSERT_HEAD(&request->sandbox->requests, request, link);
    return request;
}

void request_move(struct request *request, struct sandbox *sandbox)
{
    LIST_REMOVE(request, link);
    request->sandbox = sandbox;
    LIST_INSERT_HEAD(&sandbox->requests, request, link);
}

bool request_uses_absolute_form(const struct request *request)
{
    return request->parent && request->url.scheme == SCHEME_HTTP;
}

static bool read_field(const void *fields, const char *name, struct buffer *out)
{
    return fields_join(fields, name, out);
}

struct facts request_facts(const struct request *request, const struct address *address)
{
    const struct lookup *all = request->all_addresses;

    if (!address && request->url.host.address.family)
        address = &request->url.host.address;
    return (struct facts){.url = &request->url,
                          .method =
                              request->event == EVENT_TUNNEL ? (struct span){0} : request->method,
                          .address = address,
                          .local = &request->sandbox->worker->local,
                          .squid_facts = {.source = request->client->source,
                                          .listener = request->client->listener,
                                          .server_name = request->server_name,
                                          .is_resolved = all != NULL,
                                          .addresses = all ? all->addresses : NULL,
                                          .address_count = all ? all->count : 0,
                                          .read_field = read_field,
                                          .fields = &request->fields},
                          .implicit_allow_rule = request->implicit_allow_rule};
}

static struct record verdict_record(struct request *request)
{
    const struct url *url = &request->url;
    struct record record = {.event = request->event,
                            .source = &request->client->source,
                            .host = url->host.name,
                            .port = url->port,
                            .protocol = request->protocol,
                            .method = request->method,
                            .path = url->path,
                            .ech = request->has_ech};

    if (request->ecosystem)
        record.path = registry_hide_token(request->ecosystem, url->path, &request->arena);
    if (!record.protocol && url->scheme)
        record.protocol = scheme_name(url->scheme);
    struct facts facts = request_facts(request, NULL);
    recognize_registry(request->sandbox->policy, &facts, &request->decision, &request->arena);
    decision_to_record(&request->decision, &record);
    if (!record.detail)
        record.detail = request->purpose;
    return record;
}

static const struct explanation *
explain_request(struct request *request, const struct decision *decision, const struct facts *facts)
{
    struct explanation *explanation = arena_new(&request->arena, sizeof(*explanation));

    explain(facts, decision, explanation);
    if (request->sandbox->is_named)
        explain_for_sandbox(explanation, request->sandbox->identity->sandbox);
    if (!reason_info(decision->reason)->routine)
        sandbox_notify(request->sandbox, decision_verdict(decision), explanation);
    return explanation;
}

void request_log_allowed(struct request *request, bool awaited)
{
    struct sandbox *sandbox = request->sandbox;
    struct record record = verdict_record(request);
    struct facts facts = request_facts(request, NULL);

    record.parent = request->parent ? request->parent->host.name : NULL;
    record.addresses = request->lookup.addresses;
    record.address_count = request->stage == STAGE_EVALUATED && !request_uses_absolute_form(request)
                               ? request->lookup.count
                               : 0;
    sandbox_fill_record(sandbox, &record);
    request->id = record.id;
    sandbox->totals.allowed++;
    if (awaited)
        sandbox_log_awaited(sandbox, &record, &request->log_ack, request->task);
    else
        sandbox_log(sandbox, &record);
    if (record.verdict == VERDICT_WOULD_DENY)
        explain_request(request, &request->decision, &facts);
}

void request_stop_waiting(struct request *request)
{
    lookup_cancel(&request->lookup);
    log_ack_cancel(&request->log_ack);
    timer_stop(&request->timer);
}

static void set_failure(struct request *request, const struct decision *decision,
                        const struct facts *facts)
{
    request_stop_waiting(request);
    request->stage = STAGE_FAILED;
    request->failure.reason = decision->reason;
    request->failure.status = reason_info(decision->reason)->status;
    request->failure.detail = decision->detail;
    request->failure.explanation = explain_request(request, decision, facts);
}

void request_deny(struct request *request, const struct address *address)
{
    struct facts facts = request_facts(request, address);
    struct record record = verdict_record(request);

    record.addresses = facts.address;
    record.address_count = facts.address != NULL;
    record.timeout = request->failure.timeout;
    sandbox_log_coalesced(request->sandbox, &record);
    set_failure(request, &request->decision, &facts);
}

void request_fail(struct request *request, enum reason reason, int status, const char *detail)
{
    struct decision decision = {.reason = reason, .detail = detail};
    struct facts facts = request_facts(request, NULL);

    if (request->stage == STAGE_FAILED)
        return;
    if (request->id) {
        decision.answer = ANSWER_ALLOW;
        set_failure(request, &decision, &facts);
    } else {
        request->decision = decision;
        request_deny(request, NULL);
    }
    if (status)
        request->failure.status = status;
}

void request_time_out(struct request *request, enum timeout timeout)
{
    if (request->stage == STAGE_FAILED)
        return;
    request->failure.timeout = TIMEOUT_NAMES[timeout];
    request_fail(
        request, REASON_TIMEOUT, timeout == TIMEOUT_REQUEST ? 408 : 0,
        arena_format(&request->arena, "timeouts.%s in the policy sets it", TIMEOUT_NAMES[timeout]));
}

void request_fail_limit(struct request *request, enum limit limit)
{
    uint64_t value = request->sandbox->policy->limits[limit];
    const char *detail = "the client has too many connections";
    enum reason reason = REASON_LIMIT;

    if (limit == LIMIT_MEMORY)
        reason = memory_budget_reason(request->sandbox, &request->arena, &detail);
    else if (value)
        detail = arena_format(&request->arena, "limits.%s is %llu", LIMIT_NAMES[limit],
                              (unsigned long long)value);
    request_fail(request, reason, 0, detail);
}

bool request_charge(struct request *request, enum limit limit, uint64_t bytes)
{
    struct sandbox *sandbox = request->sandbox;

    if (quota_take(limit == LIMIT_UPLOAD ? &sandbox->usage->up : &sandbox->usage->down,
                   sandbox->policy->limits[limit], bytes))
        return true;
    request_fail_limit(request, limit);
    return false;
}

bool request_charge_overhead(struct request *request, uint64_t bytes)
{
    if (!request_charge(request, LIMIT_UPLOAD, bytes))
        return false;
    request->overhead += bytes;
    return true;
}

static void log_end(struct request *request)
{
    struct sandbox *sandbox = request->sandbox;
    struct record record = {.event = EVENT_END,
                            .identity = sandbox->identity,
                            .id = request->id,
                            .reason = request->failure.reason,
                            .detail =
                                request->failure.reason ? request->failure.detail : request->note,
                            .timeout = request->failure.timeout,
                            .secrets = request->secrets,
                            .addresses = &request->dialled,
                            .address_count = request->dialled.family != 0,
                            .status = request->status,
                            .bytes_up = request->bytes_up,
                            .bytes_down = request->bytes_down,
                            .bytes_sent = request->bytes_up + request->overhead,
                            .ms = (uint64_t)(request->task->loop->now - request->began)};

    if (!record.reason && !request->is_complete)
        record.reason = sandbox->is_closing ? REASON_STOPPED : REASON_CLIENT_CLOSED;
    proxy_shared_count(sandbox->worker->shared, &record);
    sandbox->totals.bytes_sent += record.bytes_sent;
    sandbox->totals.bytes_down += request->bytes_down;
    sandbox_log(sandbox, &record);
}

void request_retarget(struct request *request, const struct url *url, struct span method,
                      const struct rule *implicit_allow_rule, const char *purpose)
{
    request->is_complete = true;
    if (request->id)
        log_end(request);
    request_stop_waiting(request);
    request->url = *url;
    request->method = method;
    request->implicit_allow_rule = implicit_allow_rule;
    request->purpose = purpose;
    request->secrets = NULL;
    request->stage = STAGE_NEW;
    request->lookup = (struct lookup){0};
    request->all_addresses = NULL;
    request->parent = NULL;
    request->id = request->overhead = request->bytes_up = request->bytes_down = 0;
    request->began = request->task->loop->now;
    request->dialled = (struct address){0};
    request->status = 0;
    request->is_complete = false;
}

size_t request_memory(const struct request *request)
{
    return request ? sizeof(*request) + arena_memory(&request->arena) : 0;
}

void request_free(struct request *request)
{
    if (!request)
        return;
    /* The rules let it through, but it was given up before its address was known. */
    if (request->stage == STAGE_LOGGING_LOOKUP || request->stage == STAGE_RESOLVING)
        request_log_allowed(request, false);
    if (request->id)
        log_end(request);
    if (request->sandbox->policy->squid && (request->id || request->stage == STAGE_FAILED))
        access_log_add(request);
    request_discard(request);
}

void request_discard(struct request *request)
{
    request_stop_waiting(request);
    LIST_REMOVE(request, link);
    arena_free(&request->arena);
    free(request);
}

void request_log_unused_tunnel(struct client *client, const struct url *tunnel)
{
    struct request *request = request_new(client, EVENT_TUNNEL);

    request->url = *tunnel;
    request_fail(request, REASON_NO_REQUEST, 0, NULL);
    request_free(request);
}
