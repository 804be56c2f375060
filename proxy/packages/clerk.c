#include <stdlib.h>
#include <string.h>

#include "proxy/gate.h"
#include "proxy/packages/upstream_request.h"

struct span clerk_field(const struct clerk *clerk, const struct head *head, const char *name)
{
    struct buffer value = {0};

    fields_join(&head->fields, name, &value);
    struct span kept = span_of(arena_span(&clerk->request->arena, buffer_span(&value)));
    buffer_free(&value);
    return kept;
}

enum part clerk_go(struct clerk *clerk, enum part (*step)(struct clerk *, struct span *))
{
    clerk->step = step;
    return PART_AGAIN;
}

enum part clerk_yield(struct clerk *clerk)
{
    timer_set(&clerk->pause, 1);
    return PART_WAIT;
}

enum part clerk_refuse(struct clerk *clerk, struct ruling ruling)
{
    struct request *request = clerk->request;
    const struct route *route = &clerk->claim.route;
    struct rule *rule = arena_new(&request->arena, sizeof(*rule));

    rule->source = arena_text(&request->arena, ruling.source);
    exchange_clear(&clerk->leg);
    request_aim(request, &clerk->asked, clerk->outer->head->method, NULL, NULL);
    request->url.path = clerk->spelled_path;
    request->decision = (struct decision){.reason = REASON_PACKAGE,
                                          .rule = rule,
                                          .detail = ruling.why,
                                          .subject = ruling.subject,
                                          .fix = ruling.fix};
    request_deny(request, NULL);
    if (ruling.is_probe)
        request->failure.status = 404;
    else if (ruling.subject && route->name)
        file_log(clerk, (struct record){.verdict = VERDICT_DENY,
                                        .reason = REASON_PACKAGE,
                                        .rule = rule->source,
                                        .detail = ruling.why});
    return PART_FAILED;
}

static enum part end(struct clerk *clerk, struct span *data)
{
    (void)clerk, (void)data;
    return PART_END;
}

enum part clerk_answer(struct clerk *clerk, int status)
{
    struct head *response = &clerk->outer->response;
    struct span challenge = clerk_field(clerk, &clerk->leg.response, "WWW-Authenticate");

    *response = (struct head){.status = status,
                              .phrase = span_of(status == 404 ? "Not Found" : "From The Registry"),
                              .has_length = true};
    if (challenge.length && !clerk->is_at_mirror)
        fields_add(&response->fields, &clerk->request->arena, "WWW-Authenticate", challenge.data);
    clerk->step = end;
    return PART_HEAD;
}

/* What may be had changes with the clock and the policy, so no client may keep it. */
enum part clerk_publish(struct clerk *clerk, const char *notice)
{
    struct head *response = &clerk->outer->response;
    struct arena *arena = &clerk->request->arena;
    const char *notice_field = clerk->claim.stock->ecosystem->notice_field;
    bool has_body = !span_is(clerk->outer->head->method, "HEAD");

    *response = (struct head){.status = 200,
                              .phrase = span_of("OK"),
                              .framing = has_body ? FRAMING_LENGTH : FRAMING_NONE,
                              .has_length = true,
                              .length = edition_finish(&clerk->edition)};
    fields_add(&response->fields, arena, "Content-Type", clerk->edition.media_type);
    fields_add(&response->fields, arena, "Cache-Control",
               stock_restricts(clerk->judge) ? "no-store" : "no-cache");
    if (notice && notice_field)
        fields_add(&response->fields, arena, notice_field, notice);
    clerk->step = has_body ? index_send : end;
    return PART_HEAD;
}

static bool is_silent(const struct clerk *clerk)
{
    struct span agent = clerk_field(clerk, clerk->outer->head, "User-Agent");

    for (const char *const *name = clerk->claim.stock->ecosystem->silent_agents; name && *name;
         name++)
        if (span_starts(agent, *name))
            return true;
    return false;
}

static enum part begin(struct clerk *clerk, struct span *data)
{
    struct request *request = clerk->request;
    const struct head *head = clerk->outer->head;
    const struct route *route = &clerk->claim.route;
    bool has_catalog = clerk->claim.stock->ecosystem->read && route->kind >= ROUTE_INDEX &&
                       route->kind <= ROUTE_SIDECAR;

    (void)data;
    if (!gate_precheck(request))
        return PART_FAILED;
    struct ruling ruling = stock_judge_request(&clerk->claim, head->method, &request->arena);
    const char *excess = upstream_request_check(clerk);
    /* Not even an index is fetched for such a request. */
    if (excess)
        return clerk_refuse(clerk, ruling.why
                                       ? ruling
                                       : (struct ruling){.why = excess,
                                                         .fix = "send less",
                                                         .source = clerk->claim.stock->source});
    clerk->has_silent_client = is_silent(clerk);
    /* For a refused version, the catalog tells which one to ask for. */
    if (ruling.why &&
        !(has_catalog && ruling.subject &&
          (route->kind == ROUTE_INDEX ? clerk->has_silent_client : !ruling.is_by_name)))
        return clerk_refuse(clerk, ruling);
    if (has_catalog)
        return index_begin(clerk);
    if (route->kind == ROUTE_FILE)
        return file_begin(clerk, NULL);
    if (route->kind == ROUTE_SETTINGS && leg_is_mirrored(clerk, clerk->claim.registry)) {
        request_log_allowed(request, false);
        request->stage = STAGE_PASSED;
        clerk->edition.media_type = "application/json";
        buffer_add_text(&clerk->edition.text, route->text);
        return clerk_publish(clerk, NULL);
    }
    leg_begin(clerk, leg_plain_url(clerk), NULL);
    return clerk_go(clerk, leg_relay);
}

struct clerk *clerk_new(struct exchange *exchange)
{
    struct request *request = exchange->request;
    struct sandbox *sandbox = request->sandbox;
    struct claim claim = stocks_claim(sandbox->policy, &request->url, &request->arena);
    struct span spelled_path = request->url.path;

    if (!claim.stock)
        return NULL;
    request->url.path = claim.whole_path;
    request->url.query = upstream_request_query(&claim.route, request->url.query, &request->arena);
    struct clerk *clerk = memory_new(sizeof(*clerk));
    sandbox->pantry = sandbox->pantry ? sandbox->pantry : pantry_new();
    *clerk = (struct clerk){.outer = exchange,
                            .request = request,
                            .policy = policy_hold(sandbox->policy),
                            .latest = policy_hold(sandbox->policy),
                            .judge = claim.judge,
                            .pantry = pantry_hold(sandbox->pantry),
                            .claim = claim,
                            .asked = request->url,
                            .spelled_path = spelled_path,
                            .began = request->task->loop->now,
                            .step = begin};
    timer_init(&clerk->pause, request->task);
    request->ecosystem = claim.stock->ecosystem;
    return clerk;
}

size_t clerk_memory(const struct clerk *clerk)
{
    return clerk ? sizeof(*clerk) + clerk->out.capacity + exchange_memory(&clerk->leg) +
                       index_memory(clerk)
                 : 0;
}

void clerk_free(struct clerk *clerk)
{
    if (!clerk)
        return;
    exchange_clear(&clerk->leg);
    index_free(clerk);
    file_free(clerk);
    timer_stop(&clerk->pause);
    buffer_free(&clerk->out);
    clerk->request->stand_in = clerk->request->decision.nearest = NULL;
    if (clerk->request->decision.reason != REASON_PACKAGE &&
        clerk->policy != clerk->request->sandbox->policy)
        clerk->request->decision.rule = NULL;
    pantry_release(clerk->pantry);
    policy_release(clerk->policy);
    policy_release(clerk->latest);
    free(clerk);
}

/* After a reload, the gate looks again only at the leg under way, and knows nothing of packages. */
static void reconsider(struct clerk *clerk)
{
    struct request *request = clerk->request;
    struct policy *policy = request->sandbox->policy;
    struct span method = clerk->outer->head->method;
    struct claim claim = stocks_claim(policy, &clerk->asked, &request->arena);
    bool is_alike = claim.stock && claim.stock->ecosystem == clerk->claim.stock->ecosystem;

    clerk->judge = is_alike ? claim.judge : clerk->claim.judge;
    policy_release(clerk->latest);
    clerk->latest = policy_hold(policy);
    if (gate_denies(request, &clerk->asked, method) || !file_is_still_allowed(clerk) ||
        (claim.stock && stock_judge_request(&claim, method, &request->arena).why))
        request_fail(request, REASON_REVOKED, 0, NULL);
}

static enum part receive(struct exchange *exchange, struct span *data)
{
    struct clerk *clerk = exchange->clerk;
    enum part part = PART_AGAIN;

    buffer_consume(&clerk->out, clerk->sent);
    clerk->sent = 0;
    if (clerk->latest != clerk->request->sandbox->policy)
        reconsider(clerk);
    if (clerk->pause.deadline && !timer_expired(&clerk->pause))
        return PART_WAIT;
    timer_stop(&clerk->pause);
    while (part == PART_AGAIN)
        part = clerk->request->stage == STAGE_FAILED ? PART_FAILED : clerk->step(clerk, data);
    return part;
}

/* A body is an audit's, and goes to the one leg that there is then. */

static struct exchange *open_leg(struct exchange *exchange)
{
    return exchange->clerk->leg.state >= AWAITING_HEAD && exchange->head->framing != FRAMING_NONE
               ? &exchange->clerk->leg
               : NULL;
}

static bool has_room(struct exchange *exchange)
{
    return open_leg(exchange) ? exchange_has_room(open_leg(exchange))
                              : exchange->head->framing == FRAMING_NONE;
}

static void send_data(struct exchange *exchange, struct span data)
{
    exchange_send(open_leg(exchange), data);
}

static void send_end(struct exchange *exchange, const struct fields *trailers)
{
    static const struct fields none;

    (void)trailers;
    if (open_leg(exchange))
        exchange_send_end(open_leg(exchange), &none);
}

static void half_close(struct exchange *exchange, bool clean)
{
    (void)exchange, (void)clean;
}

static enum io flush(struct exchange *exchange)
{
    return open_leg(exchange) ? open_leg(exchange)->dialect->flush(open_leg(exchange)) : IO_OK;
}

const struct dialect CLERK_DIALECT = {.send_head = NULL,
                                      .has_room = has_room,
                                      .send = send_data,
                                      .send_end = send_end,
                                      .half_close = half_close,
                                      .flush = flush,
                                      .receive = receive};
