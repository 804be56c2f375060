/* A registry handler's fetches: from the registry, from its mirror, and from where either
 * redirects. */
#include <string.h>

#include "proxy/registry/upstream_request.h"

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
static const struct rule *choose_implicit_rule(const struct registry_handler *handler,
                                               const struct url *url)
{
    const struct package_policy *packages = handler->match.packages;

    for (size_t i = 0; !handler->left_origin && i < packages->registry_count; i++)
        if (packages->registries[i].allows_private &&
            is_same_origin(url, &packages->registries[i].base))
            return &packages->allow_private_rule;
    return handler->is_at_mirror ? &packages->allow_private_rule : &packages->allow_public_rule;
}

static void aim(struct registry_handler *handler, const char *text, const char *detail)
{
    struct request *request = handler->request;
    struct url url = handler->asked;
    const char *problem = text ? url_parse(span_of(text), &url) : NULL;

    exchange_clear(&handler->subrequest);
    if (problem || url.scheme == SCHEME_TCP) {
        request_fail(request, REASON_BAD_RESPONSE, 0, "it names a URL that cannot be followed");
        return;
    }
    url.path = url.path.length ? url.path : span_of("/");
    handler->subrequest_url =
        arena_format(&request->arena, "%s://%s%.*s", scheme_name(url.scheme),
                     host_format(&url.host, url_unusual_port(&url), (char[AUTHORITY_TEXT]){0}),
                     SPAN_ARGS(url.path));
    bool is_mirror = text && is_mirrors(handler->match.packages->mirror, &url);
    handler->left_origin =
        handler->redirects &&
        (handler->left_origin ||
         !(handler->is_at_mirror ? is_mirror : is_same_origin(&url, &request->url)));
    handler->is_at_mirror = is_mirror && (!handler->redirects || handler->is_at_mirror);
    upstream_request_build(handler, &url, is_same_origin(&url, &handler->asked));
    bool is_as_asked =
        is_same_origin(&url, &handler->asked) && span_same(url.path, handler->asked.path);
    request_retarget(request, &url, handler->head.method,
                     is_as_asked ? NULL : choose_implicit_rule(handler, &url),
                     is_as_asked ? NULL : detail);
    exchange_init_subrequest(&handler->subrequest, request, &handler->head);
}

void subrequest_begin(struct registry_handler *handler, const char *url, const char *accept)
{
    struct span path = registry_hide_token(handler->request->ecosystem, handler->asked.path,
                                           &handler->request->arena);

    handler->accept = accept;
    handler->redirects = 0;
    aim(handler, url,
        arena_format(&handler->request->arena, DETAIL_ON_BEHALF "%s%.*s", handler->asked.host.name,
                     SPAN_ARGS(span_first(path, 256))));
}

bool subrequest_is_mirrored(const struct registry_handler *handler, const struct registry *registry)
{
    return handler->match.packages->mirror && registry->is_mirrored;
}

const char *subrequest_plain_url(const struct registry_handler *handler)
{
    const struct registry_match *match = &handler->match;

    if (!subrequest_is_mirrored(handler, match->registry))
        return NULL;
    return arena_format(&handler->request->arena, "%s%.*s%.*s",
                        match->packages->mirror->registry.text, SPAN_ARGS(match->path),
                        SPAN_ARGS(handler->asked.query));
}

/* NULL unless the response is a redirect that can be followed. */
static const char *find_redirect(struct registry_handler *handler)
{
    const struct head *response = &handler->subrequest.response;
    struct span location = registry_handler_field(handler, response, "Location");
    struct buffer whole = {0};

    if (response->status / 100 != 3 || response->status == 304 || !location.length ||
        handler->head.framing != FRAMING_NONE)
        return NULL;
    url_resolve(handler->subrequest_url, span_first(location, span_find(location, "#")), &whole);
    const char *text = arena_span(&handler->request->arena, buffer_span(&whole));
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
static bool is_for_client(struct registry_handler *handler, const char *target)
{
    struct url url;

    if (handler->accept || handler->is_at_mirror || url_parse(span_of(target), &url))
        return false;
    struct registry_match match =
        registry_match_url(handler->policy, &url, &handler->request->arena);
    if (!match.packages || match.is_on_other_port)
        return false;
    if (url.query.length && match.route.kind <= ROUTE_OTHER && !match.route.name &&
        !match.ambiguity)
        return false; /* it names no package, and its query may be a signature */
    if (is_same_route(&match.route, &handler->match.route) && !match.ambiguity &&
        (url.query.length || !span_same(url.path, match.whole_path)))
        return false;
    return handler->match.route.kind != ROUTE_FILE || match.route.kind == ROUTE_FILE;
}

static enum response_event hand_over(struct registry_handler *handler, const char *target)
{
    struct fields *fields = &handler->subrequest.response.fields;

    for (size_t i = 0; i < fields->count; i++)
        if (span_is_nocase(fields->items[i].name, "Location"))
            fields->items[i].value = span_of(target);
    return RESPONSE_HEAD;
}

enum response_event subrequest_receive(struct registry_handler *handler, struct span *data)
{
    static const struct fields none;
    struct exchange *subrequest = &handler->subrequest;
    struct request *request = handler->request;

    if (!exchange_open(subrequest))
        return request->stage == STAGE_FAILED ? RESPONSE_FAILED : RESPONSE_WAIT;
    if (handler->head.framing == FRAMING_NONE && !subrequest->has_sent_all)
        exchange_send_end(subrequest, &none);
    else if (!subrequest->has_sent_all && !handler->has_asked_for_body)
        task_wake(request->task);
    handler->has_asked_for_body = true;
    exchange_flush(subrequest);

    enum response_event event = exchange_receive(subrequest, data);
    if (event != RESPONSE_HEAD)
        return event;
    request->status = subrequest->response.status;
    const char *target = find_redirect(handler);
    if (handler->is_at_mirror &&
        (subrequest->response.status == 401 || subrequest->response.status == 403))
        return exchange_fail(subrequest, REASON_BAD_RESPONSE,
                             "the mirror refuses our credentials, so check its auth or token");
    if (!target)
        return RESPONSE_HEAD;
    if (is_for_client(handler, target))
        return hand_over(handler, target);
    if (++handler->redirects > MAX_REDIRECTS ||
        (request->url.scheme == SCHEME_HTTPS &&
         span_is_nocase(span_first(span_of(target), 5), "http:")))
        return exchange_fail(subrequest, REASON_BAD_RESPONSE,
                             "it redirects more than five times, or from HTTPS to HTTP");
    aim(handler, target,
        arena_format(&request->arena, DETAIL_REDIRECTED "%s", request->url.host.name));
    return RESPONSE_AGAIN;
}

enum response_event subrequest_relay_head(struct registry_handler *handler)
{
    struct head *response = &handler->outer->response;
    bool is_foreign = handler->is_at_mirror || handler->redirects;

    /* A mirror's page for an error may repeat what it was sent. */
    if (handler->is_at_mirror && handler->subrequest.response.status > 304)
        return registry_handler_answer(handler, handler->subrequest.response.status);
    *response = handler->subrequest.response;
    if (is_foreign)
        fields_withhold(&response->fields, "Set-Cookie");
    if (handler->match.route.kind == ROUTE_FILE)
        fields_withhold(&response->fields, "Accept-Ranges");
    return RESPONSE_HEAD;
}

enum response_event subrequest_relay(struct registry_handler *handler, struct span *data)
{
    enum response_event event = subrequest_receive(handler, data);

    return event == RESPONSE_HEAD ? subrequest_relay_head(handler) : event;
}
