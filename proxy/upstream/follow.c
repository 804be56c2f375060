#include "proxy/upstream/follow.h"

#include "proxy/request/gate.h"
#include "proxy/upstream/fetcher.h"
#include "rules/follow.h"

enum {
    MAX_PURPOSE = 2048 /* bytes of the client's URL in a sub-request's `detail` */
};

struct follower {
    struct fetcher fetcher;
    struct head head;    /* for the targets of redirects */
    const char *purpose; /* the `detail` of their records; NULL until the first fetch has begun */
};

static void *accept_request(struct exchange *exchange)
{
    struct request *request = exchange->request;
    const struct policy *policy = request->sandbox->policy;

    if (!policy->follows || exchange->head->framing != FRAMING_NONE || exchange->head->websocket)
        return NULL;
    struct facts facts = request_facts(request, NULL);
    return follow_applies(policy, &facts) ? arena_new(&request->arena, sizeof(struct follower))
                                          : NULL;
}

static enum response_event begin(struct exchange *exchange)
{
    struct follower *follower = exchange->backend_state;
    struct request *request = exchange->request;
    enum gate_result gate = gate_evaluate_local(request);

    if (gate != GATE_ALLOW)
        return gate == GATE_WAIT ? RESPONSE_WAIT : RESPONSE_FAILED;
    fetcher_begin(&follower->fetcher, request, &request->url, exchange->head,
                  (struct subrequest_options){.is_client_url = true});
    request->subrequest->fields = request->fields;
    follower->purpose =
        arena_format(&request->arena, DETAIL_FOLLOWED "%.*s", MAX_PURPOSE, follower->fetcher.url);
    return RESPONSE_AGAIN;
}

/* A credential can have any name, so only the fields that a download needs are passed on. */
static void build_head(struct head *head, const struct head *asked, struct arena *arena)
{
    static const char *const kept[] = {"Accept",        "Accept-Encoding",   "Cache-Control",
                                       "Range",         "If-Range",          "If-Match",
                                       "If-None-Match", "If-Modified-Since", "If-Unmodified-Since"};

    *head = (struct head){.method = asked->method};
    for (size_t i = 0; i < asked->fields.count; i++)
        for (size_t j = 0; j < COUNT(kept); j++)
            if (span_is_nocase(asked->fields.items[i].name, kept[j]))
                *ARENA_PUSH(arena, head->fields.items, head->fields.count) = asked->fields.items[i];
    fields_add(&head->fields, arena, "User-Agent", PROXY_NAME);
}

static const struct rule *find_entry(const struct request *request, const struct url *target)
{
    struct facts facts = request_facts(request, NULL);

    return follow_find_entry(request->sandbox->policy, &facts, target);
}

/* The client takes the response for one from the host that it asked, so it must set no state. */
static void withhold_state(struct head *response)
{
    static const char *const names[] = {"Set-Cookie", "Alt-Svc", "Strict-Transport-Security",
                                        "Clear-Site-Data", "WWW-Authenticate"};

    for (size_t i = 0; i < COUNT(names); i++)
        fields_withhold(&response->fields, names[i]);
}

static enum response_event handle_head(struct exchange *exchange)
{
    struct follower *follower = exchange->backend_state;
    struct fetcher *fetcher = &follower->fetcher;
    struct request *request = exchange->request;
    const char *target = fetcher_find_redirect(fetcher);
    struct url url;
    const struct rule *entry =
        target && fetcher_parse_url(target, &url) ? find_entry(request, &url) : NULL;

    if (!entry) {
        if (fetcher->redirects && target)
            fetcher_pass_redirect(fetcher, target);
        if (fetcher->redirects)
            withhold_state(&fetcher->exchange.response);
        exchange->response = fetcher->exchange.response;
        return RESPONSE_HEAD;
    }
    if (!fetcher_count_redirect(fetcher, target))
        return RESPONSE_FAILED;
    if (!follower->head.method.length)
        build_head(&follower->head, exchange->head, &request->arena);
    follower->head.target = url.path;
    fetcher_begin(fetcher, request, &url, &follower->head,
                  (struct subrequest_options){.implicit_allow_rule = entry,
                                              .implicit_rule_policy = request->sandbox->policy,
                                              .purpose = follower->purpose,
                                              .sends_no_secret = true});
    return RESPONSE_AGAIN;
}

/* After a reload the gate has judged the sub-request again, but under the old policy's entry. */
static void apply_new_policy(struct request *request)
{
    struct request *subrequest = request->subrequest;
    struct policy *old = subrequest->options.implicit_rule_policy;
    const struct rule *entry = find_entry(request, &subrequest->url);

    if (!entry) {
        request_fail(request, REASON_REVOKED, 0, NULL);
        return;
    }
    subrequest->options.implicit_allow_rule = entry;
    subrequest->options.implicit_rule_policy = policy_ref(request->sandbox->policy);
    gate_reevaluate(subrequest);
    policy_unref(old);
}

static enum response_event receive(struct exchange *exchange, struct span *data)
{
    struct follower *follower = exchange->backend_state;
    struct request *request = exchange->request;
    const struct exchange *inner = &follower->fetcher.exchange;

    if (!follower->purpose)
        return begin(exchange);
    if (follower->fetcher.redirects &&
        request->subrequest->options.implicit_rule_policy != request->sandbox->policy) {
        apply_new_policy(request);
        return RESPONSE_AGAIN;
    }
    enum response_event event = fetcher_receive(&follower->fetcher, data);
    exchange->trailers = inner->trailers;
    exchange->is_truncated = inner->is_truncated;
    return event == RESPONSE_HEAD ? handle_head(exchange) : event;
}

static void half_close(struct exchange *exchange, bool clean)
{
    struct follower *follower = exchange->backend_state;

    if (follower->fetcher.is_open)
        exchange_half_close(&follower->fetcher.exchange, clean);
}

static size_t follower_memory(const struct exchange *exchange)
{
    const struct follower *follower = exchange->backend_state;

    return exchange_memory(&follower->fetcher.exchange);
}

static void free_follower(struct exchange *exchange)
{
    struct follower *follower = exchange->backend_state;

    fetcher_stop(&follower->fetcher);
}

const struct backend FOLLOW_BACKEND = {.accept = accept_request,
                                       .receive = receive,
                                       .half_close = half_close,
                                       .memory = follower_memory,
                                       .free = free_follower};
