#include <stdlib.h>
#include <string.h>

#include "proxy/registry/upstream_request.h"
#include "proxy/request/gate.h"

struct span registry_handler_field(const struct registry_handler *handler, const struct head *head,
                                   const char *name)
{
    struct buffer value = {0};

    fields_join(&head->fields, name, &value);
    struct span kept = span_of(arena_span(&handler->request->arena, buffer_span(&value)));
    buffer_free(&value);
    return kept;
}

enum response_event
registry_handler_next_step(struct registry_handler *handler,
                           enum response_event (*step)(struct registry_handler *, struct span *))
{
    handler->step = step;
    return RESPONSE_AGAIN;
}

enum response_event registry_handler_yield(struct registry_handler *handler)
{
    timer_set(&handler->pause, 1);
    return RESPONSE_WAIT;
}

enum response_event registry_handler_refuse(struct registry_handler *handler,
                                            struct package_verdict verdict)
{
    struct request *request = handler->request;
    const struct route *route = &handler->match.route;
    struct rule *rule = arena_new(&request->arena, sizeof(*rule));

    rule->source = arena_text(&request->arena, verdict.source);
    exchange_clear(&handler->subrequest);
    request_retarget(request, &handler->asked, handler->outer->head->method, NULL, NULL);
    request->url.path = handler->spelled_path;
    request->decision = (struct decision){.reason = REASON_PACKAGE,
                                          .rule = rule,
                                          .detail = verdict.why,
                                          .subject = verdict.subject,
                                          .fix = verdict.fix};
    request_deny(request, NULL);
    if (verdict.is_probe)
        request->failure.status = 404;
    else if (verdict.subject && route->name)
        artifact_log(handler, (struct record){.verdict = VERDICT_DENY,
                                              .reason = REASON_PACKAGE,
                                              .rule = rule->source,
                                              .detail = verdict.why});
    return RESPONSE_FAILED;
}

static enum response_event end(struct registry_handler *handler, struct span *data)
{
    (void)handler, (void)data;
    return RESPONSE_END;
}

enum response_event registry_handler_answer(struct registry_handler *handler, int status)
{
    struct head *response = &handler->outer->response;
    struct span challenge =
        registry_handler_field(handler, &handler->subrequest.response, "WWW-Authenticate");

    *response = (struct head){.status = status,
                              .phrase = span_of(status == 404 ? "Not Found" : "From The Registry"),
                              .has_length = true};
    if (challenge.length && !handler->is_at_mirror)
        fields_add(&response->fields, &handler->request->arena, "WWW-Authenticate", challenge.data);
    handler->step = end;
    return RESPONSE_HEAD;
}

/* What may be had changes with the clock and the policy, so no client may keep it. */
enum response_event registry_handler_send_index(struct registry_handler *handler,
                                                const char *notice)
{
    struct head *response = &handler->outer->response;
    struct arena *arena = &handler->request->arena;
    const char *notice_field = handler->match.packages->ecosystem->notice_field;
    bool has_body = !span_is(handler->outer->head->method, "HEAD");

    *response = (struct head){.status = 200,
                              .phrase = span_of("OK"),
                              .framing = has_body ? FRAMING_LENGTH : FRAMING_NONE,
                              .has_length = true,
                              .length = filtered_index_finish(&handler->filtered)};
    fields_add(&response->fields, arena, "Content-Type", handler->filtered.media_type);
    fields_add(&response->fields, arena, "Cache-Control",
               package_policy_restricts(handler->effective_rules) ? "no-store" : "no-cache");
    if (notice && notice_field)
        fields_add(&response->fields, arena, notice_field, notice);
    handler->step = has_body ? index_send : end;
    return RESPONSE_HEAD;
}

static bool is_silent(const struct registry_handler *handler)
{
    struct span agent = registry_handler_field(handler, handler->outer->head, "User-Agent");

    for (const char *const *name = handler->match.packages->ecosystem->silent_agents; name && *name;
         name++)
        if (span_starts(agent, *name))
            return true;
    return false;
}

static enum response_event begin(struct registry_handler *handler, struct span *data)
{
    struct request *request = handler->request;
    const struct head *head = handler->outer->head;
    const struct route *route = &handler->match.route;
    bool has_index = handler->match.packages->ecosystem->read && route->kind >= ROUTE_INDEX &&
                     route->kind <= ROUTE_SIDECAR;

    (void)data;
    if (!gate_precheck(request))
        return request->stage == STAGE_FAILED ? RESPONSE_FAILED : RESPONSE_WAIT;
    struct package_verdict verdict =
        package_policy_judge_request(&handler->match, head->method, &request->arena);
    const char *excess = upstream_request_check(handler);
    /* Not even an index is fetched for such a request. */
    if (excess)
        return registry_handler_refuse(
            handler, verdict.why
                         ? verdict
                         : (struct package_verdict){.why = excess,
                                                    .fix = "send less",
                                                    .source = handler->match.packages->source});
    handler->has_silent_client = is_silent(handler);
    /* For a refused version, the index tells which one to ask for. */
    if (verdict.why &&
        !(has_index && verdict.subject &&
          (route->kind == ROUTE_INDEX ? handler->has_silent_client : !verdict.is_by_name)))
        return registry_handler_refuse(handler, verdict);
    if (has_index)
        return index_begin(handler);
    if (route->kind == ROUTE_FILE)
        return artifact_begin(handler, NULL);
    if (route->kind == ROUTE_SETTINGS && subrequest_is_mirrored(handler, handler->match.registry)) {
        request_log_allowed(request, false);
        request->stage = STAGE_AUTHORIZED;
        handler->filtered.media_type = "application/json";
        buffer_add_text(&handler->filtered.text, route->text);
        return registry_handler_send_index(handler, NULL);
    }
    subrequest_begin(handler, subrequest_plain_url(handler), NULL);
    return registry_handler_next_step(handler, subrequest_relay);
}

struct registry_handler *registry_handler_new(struct exchange *exchange)
{
    struct request *request = exchange->request;
    struct sandbox *sandbox = request->sandbox;
    struct registry_match match =
        registry_match_url(sandbox->policy, &request->url, &request->arena);
    struct span spelled_path = request->url.path;

    if (!match.packages)
        return NULL;
    request->url.path = match.whole_path;
    request->url.query = upstream_request_query(&match.route, request->url.query, &request->arena);
    struct registry_handler *handler = memory_new(sizeof(*handler));
    sandbox->index_cache = sandbox->index_cache ? sandbox->index_cache : index_cache_new();
    *handler = (struct registry_handler){.outer = exchange,
                                         .request = request,
                                         .policy = policy_ref(sandbox->policy),
                                         .latest = policy_ref(sandbox->policy),
                                         .effective_rules = match.effective_rules,
                                         .index_cache = index_cache_ref(sandbox->index_cache),
                                         .match = match,
                                         .asked = request->url,
                                         .spelled_path = spelled_path,
                                         .began = request->task->loop->now,
                                         .step = begin};
    timer_init(&handler->pause, request->task);
    request->ecosystem = match.packages->ecosystem;
    return handler;
}

size_t registry_handler_memory(const struct registry_handler *handler)
{
    return handler ? sizeof(*handler) + handler->out.capacity +
                         exchange_memory(&handler->subrequest) + index_memory(handler)
                   : 0;
}

void registry_handler_free(struct registry_handler *handler)
{
    if (!handler)
        return;
    exchange_clear(&handler->subrequest);
    index_free(handler);
    artifact_free(handler);
    timer_stop(&handler->pause);
    buffer_free(&handler->out);
    handler->request->implicit_allow_rule = handler->request->decision.nearest = NULL;
    if (handler->request->decision.reason != REASON_PACKAGE &&
        handler->policy != handler->request->sandbox->policy)
        handler->request->decision.rule = NULL;
    index_cache_unref(handler->index_cache);
    policy_unref(handler->policy);
    policy_unref(handler->latest);
    free(handler);
}

/* After a reload, the gate looks again only at the sub-request under way, and knows nothing of
 * packages. */
static void reconsider(struct registry_handler *handler)
{
    struct request *request = handler->request;
    struct policy *policy = request->sandbox->policy;
    struct span method = handler->outer->head->method;
    struct registry_match match = registry_match_url(policy, &handler->asked, &request->arena);
    bool is_alike =
        match.packages && match.packages->ecosystem == handler->match.packages->ecosystem;

    handler->effective_rules = is_alike ? match.effective_rules : handler->match.effective_rules;
    policy_unref(handler->latest);
    handler->latest = policy_ref(policy);
    if (gate_denies(request, &handler->asked, method) || !artifact_is_still_allowed(handler) ||
        (match.packages && package_policy_judge_request(&match, method, &request->arena).why))
        request_fail(request, REASON_REVOKED, 0, NULL);
}

static enum response_event receive(struct exchange *exchange, struct span *data)
{
    struct registry_handler *handler = exchange->handler;
    enum response_event event = RESPONSE_AGAIN;

    buffer_consume(&handler->out, handler->sent);
    handler->sent = 0;
    if (handler->latest != handler->request->sandbox->policy)
        reconsider(handler);
    if (handler->pause.deadline && !timer_expired(&handler->pause))
        return RESPONSE_WAIT;
    timer_stop(&handler->pause);
    while (event == RESPONSE_AGAIN)
        event = handler->request->stage == STAGE_FAILED ? RESPONSE_FAILED
                                                        : handler->step(handler, data);
    return event;
}

/* A body is an audit's, and goes to the one sub-request that there is then. */

static struct exchange *open_subrequest(struct exchange *exchange)
{
    return exchange->handler->subrequest.state >= AWAITING_HEAD &&
                   exchange->head->framing != FRAMING_NONE
               ? &exchange->handler->subrequest
               : NULL;
}

static bool has_room(struct exchange *exchange)
{
    return open_subrequest(exchange) ? exchange_has_room(open_subrequest(exchange))
                                     : exchange->head->framing == FRAMING_NONE;
}

static void send_data(struct exchange *exchange, struct span data)
{
    exchange_send(open_subrequest(exchange), data);
}

static void send_end(struct exchange *exchange, const struct fields *trailers)
{
    static const struct fields none;

    (void)trailers;
    if (open_subrequest(exchange))
        exchange_send_end(open_subrequest(exchange), &none);
}

static void half_close(struct exchange *exchange, bool clean)
{
    (void)exchange, (void)clean;
}

static enum io flush(struct exchange *exchange)
{
    return open_subrequest(exchange)
               ? open_subrequest(exchange)->backend->flush(open_subrequest(exchange))
               : IO_OK;
}

const struct backend_ops REGISTRY_BACKEND = {.send_head = NULL,
                                             .has_room = has_room,
                                             .send = send_data,
                                             .send_end = send_end,
                                             .half_close = half_close,
                                             .flush = flush,
                                             .receive = receive};
