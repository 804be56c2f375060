/* A clerk's fetches: from the registry, from its mirror, and from where either redirects. */
#include <string.h>

#include "proxy/packages/upstream_request.h"

enum {
    MAX_REDIRECTS = 5
};

static bool is_same_origin(const struct url *a, const struct url *b)
{
    return a->scheme == b->scheme && a->port == b->port && host_equal(&a->host, &b->host);
}

static bool is_mirrors(const struct mirror *mirror, const struct url *url)
{
    struct url files;

    return mirror && (is_same_origin(url, &mirror->registry.base) ||
                      (mirror->files && !url_parse(span_of(mirror->files), &files) &&
                       is_same_origin(url, &files)));
}

/*
 * A private address is open where the operator has named the host, unless another host has sent us
 * there.
 */
static const struct rule *choose_stand_in(const struct clerk *clerk, const struct url *url)
{
    const struct stock *stock = clerk->claim.stock;

    for (size_t i = 0; !clerk->has_strayed && i < stock->registry_count; i++)
        if (!stock->registries[i].is_built_in && is_same_origin(url, &stock->registries[i].base))
            return &stock->near;
    return clerk->is_at_mirror ? &stock->near : &stock->far;
}

static void aim(struct clerk *clerk, const char *text, const char *detail)
{
    struct request *request = clerk->request;
    struct url url = clerk->asked;
    const char *problem = text ? url_parse(span_of(text), &url) : NULL;

    exchange_clear(&clerk->leg);
    if (problem || url.scheme == SCHEME_TCP) {
        request_fail(request, REASON_BAD_RESPONSE, 0, "it names a URL that cannot be followed");
        return;
    }
    url.path = url.path.length ? url.path : span_of("/");
    clerk->leg_url =
        arena_format(&request->arena, "%s://%s%.*s", scheme_name(url.scheme),
                     host_format(&url.host, url_unusual_port(&url), (char[AUTHORITY_TEXT]){0}),
                     SPAN_ARGS(url.path));
    bool is_mirror = text && is_mirrors(clerk->claim.stock->mirror, &url);
    clerk->has_strayed = clerk->redirects &&
                         (clerk->has_strayed ||
                          !(clerk->is_at_mirror ? is_mirror : is_same_origin(&url, &request->url)));
    clerk->is_at_mirror = is_mirror && (!clerk->redirects || clerk->is_at_mirror);
    upstream_request_build(clerk, &url, is_same_origin(&url, &clerk->asked));
    bool is_as_asked =
        is_same_origin(&url, &clerk->asked) && span_same(url.path, clerk->asked.path);
    request_aim(request, &url, clerk->head.method,
                is_as_asked ? NULL : choose_stand_in(clerk, &url), is_as_asked ? NULL : detail);
    exchange_init_leg(&clerk->leg, request, &clerk->head);
}

void leg_begin(struct clerk *clerk, const char *url, const char *accept)
{
    struct span path =
        stock_hide_token(clerk->request->ecosystem, clerk->asked.path, &clerk->request->arena);

    clerk->accept = accept;
    clerk->redirects = 0;
    aim(clerk, url,
        arena_format(&clerk->request->arena, DETAIL_ON_BEHALF "%s%.*s", clerk->asked.host.name,
                     SPAN_ARGS(span_first(path, 256))));
}

bool leg_is_mirrored(const struct clerk *clerk, const struct registry *registry)
{
    return clerk->claim.stock->mirror && registry->is_mirrored;
}

const char *leg_plain_url(const struct clerk *clerk)
{
    const struct claim *claim = &clerk->claim;

    if (!leg_is_mirrored(clerk, claim->registry))
        return NULL;
    return arena_format(&clerk->request->arena, "%s%.*s%.*s", claim->stock->mirror->registry.text,
                        SPAN_ARGS(claim->path), SPAN_ARGS(clerk->asked.query));
}

/* NULL unless the response is a redirect that can be followed. */
static const char *find_redirect(struct clerk *clerk)
{
    const struct head *response = &clerk->leg.response;
    struct span location = clerk_field(clerk, response, "Location");
    struct buffer whole = {0};

    if (response->status / 100 != 3 || response->status == 304 || !location.length ||
        clerk->head.framing != FRAMING_NONE)
        return NULL;
    url_resolve(clerk->leg_url, span_first(location, span_find(location, "#")), &whole);
    const char *text = arena_span(&clerk->request->arena, buffer_span(&whole));
    buffer_free(&whole);
    return text;
}

static bool is_same_route(const struct route *a, const struct route *b)
{
    return a->kind == b->kind && span_same(span_of(a->name), span_of(b->name)) &&
           span_same(span_of(a->version), span_of(b->version));
}

/*
 * A redirect to a registry is the client's to follow, so that it is judged anew. But a file stays
 * in our hands, to be hashed and recorded, unless it would be that at its new URL too. So does what
 * has been judged already, if the normal form would undo the redirect or drop its query.
 */
static bool is_for_client(struct clerk *clerk, const char *target)
{
    struct url url;

    if (clerk->accept || clerk->is_at_mirror || url_parse(span_of(target), &url))
        return false;
    struct claim claim = stocks_claim(clerk->policy, &url, &clerk->request->arena);
    if (!claim.stock || claim.is_on_other_port)
        return false;
    if (is_same_route(&claim.route, &clerk->claim.route) && !claim.hazard &&
        (url.query.length || !span_same(url.path, claim.whole_path)))
        return false;
    return clerk->claim.route.kind != ROUTE_FILE || claim.route.kind == ROUTE_FILE;
}

static enum part hand_over(struct clerk *clerk, const char *target)
{
    struct fields *fields = &clerk->leg.response.fields;

    for (size_t i = 0; i < fields->count; i++)
        if (span_is_nocase(fields->items[i].name, "Location"))
            fields->items[i].value = span_of(target);
    return PART_HEAD;
}

enum part leg_receive(struct clerk *clerk, struct span *data)
{
    static const struct fields none;
    struct exchange *leg = &clerk->leg;
    struct request *request = clerk->request;

    if (!exchange_open(leg))
        return request->stage == STAGE_FAILED ? PART_FAILED : PART_WAIT;
    if (clerk->head.framing == FRAMING_NONE && !leg->has_sent_all)
        exchange_send_end(leg, &none);
    else if (!leg->has_sent_all && !clerk->has_asked_for_body)
        task_wake(request->task);
    clerk->has_asked_for_body = true;
    exchange_flush(leg);

    enum part part = exchange_receive(leg, data);
    if (part != PART_HEAD)
        return part;
    request->status = leg->response.status;
    const char *target = find_redirect(clerk);
    if (clerk->is_at_mirror && (leg->response.status == 401 || leg->response.status == 403))
        return exchange_fail(leg, REASON_BAD_RESPONSE,
                             "the mirror refuses our credentials, so check its auth or token");
    if (!target)
        return PART_HEAD;
    if (is_for_client(clerk, target))
        return hand_over(clerk, target);
    if (++clerk->redirects > MAX_REDIRECTS ||
        (request->url.scheme == SCHEME_HTTPS &&
         span_is_nocase(span_first(span_of(target), 5), "http:")))
        return exchange_fail(leg, REASON_BAD_RESPONSE,
                             "it redirects more than five times, or from HTTPS to HTTP");
    aim(clerk, target,
        arena_format(&request->arena, DETAIL_REDIRECTED "%s", request->url.host.name));
    return PART_AGAIN;
}

enum part leg_relay_head(struct clerk *clerk)
{
    struct head *response = &clerk->outer->response;
    bool is_foreign = clerk->is_at_mirror || clerk->redirects;

    /* A mirror's page for an error may repeat what it was sent. */
    if (clerk->is_at_mirror && clerk->leg.response.status > 304)
        return clerk_answer(clerk, clerk->leg.response.status);
    *response = clerk->leg.response;
    if (is_foreign)
        fields_withhold(&response->fields, "Set-Cookie");
    if (clerk->claim.route.kind == ROUTE_FILE)
        fields_withhold(&response->fields, "Accept-Ranges");
    return PART_HEAD;
}

enum part leg_relay(struct clerk *clerk, struct span *data)
{
    enum part part = leg_receive(clerk, data);

    return part == PART_HEAD ? leg_relay_head(clerk) : part;
}
