#include "proxy/registry/fetch.h"

#include "proxy/registry/upstream_request.h"
#include "proxy/request/gate.h"
#include "proxy/upstream/origin.h"

enum {
    MAX_REDIRECTS = 5,
    MAX_PURPOSE_PATH = 256 /* bytes of the client's path in a sub-request's `detail` */
};

struct registry_fetch {
    struct exchange exchange;
    struct head head;
    const char *url, *accept;
    unsigned redirects;
    bool is_open, is_at_mirror;
    bool left_origin; /* a redirect has led to another origin */
};

static bool is_same_origin(const struct url *a, const struct url *b)
{
    return a->scheme == b->scheme && a->port == b->port && host_equal(&a->host, &b->host);
}

static bool is_mirror_origin(const struct mirror *mirror, const struct url *url)
{
    struct url files;

    return mirror && (is_same_origin(url, &mirror->registry.base) ||
                      (mirror->files && !url_parse(span_of(mirror->files), &files) &&
                       is_same_origin(url, &files)));
}

/* A host that the operator has named may be private, unless another host has redirected to it. */
static const struct rule *choose_implicit_rule(const struct registry_handler *handler,
                                               const struct url *url)
{
    const struct package_policy *packages = handler->match.packages;

    for (size_t i = 0; !handler->fetch->left_origin && i < packages->registry_count; i++)
        if (packages->registries[i].allows_private &&
            is_same_origin(url, &packages->registries[i].base))
            return &packages->allow_private_rule;
    return handler->fetch->is_at_mirror ? &packages->allow_private_rule
                                        : &packages->allow_public_rule;
}

/* `text` is the URL, or NULL for the client's own. */
static void begin_subrequest(struct registry_handler *handler, const char *text,
                             const char *purpose)
{
    struct registry_fetch *fetch = handler->fetch;
    struct request *parent = handler->request;
    const struct mirror *mirror = handler->match.packages->mirror;
    struct url url = parent->url;

    fetch_stop(handler);
    if (text && (url_parse(span_of(text), &url) || url.scheme == SCHEME_TCP)) {
        request_fail(parent, REASON_BAD_RESPONSE, 0, "it names a URL that cannot be followed");
        return;
    }
    url.path = url.path.length ? url.path : span_of("/");
    fetch->url =
        arena_format(&parent->arena, "%s://%s%.*s", scheme_name(url.scheme),
                     host_format(&url.host, url_unusual_port(&url), (char[AUTHORITY_TEXT]){0}),
                     SPAN_ARGS(url.path));
    bool is_mirror = text && is_mirror_origin(mirror, &url);
    fetch->left_origin =
        fetch->redirects &&
        (fetch->left_origin ||
         !(fetch->is_at_mirror ? is_mirror : is_same_origin(&url, &parent->subrequest->url)));
    fetch->is_at_mirror = is_mirror && (!fetch->redirects || fetch->is_at_mirror);
    upstream_request_build(handler, &url, fetch->accept,
                           fetch->is_at_mirror ? mirror->authorization : NULL,
                           is_same_origin(&url, &parent->url), &fetch->head);

    struct subrequest_options options = {.is_as_asked = is_same_origin(&url, &parent->url) &&
                                                        span_same(url.path, parent->url.path)};
    if (!options.is_as_asked) {
        options.implicit_allow_rule = choose_implicit_rule(handler, &url);
        options.rule_owner = handler->policy;
        options.purpose = purpose;
        if (!fetch->accept) /* for an index, the client's request has no verdict yet */
            gate_authorize_local(parent);
    }
    exchange_init_with(&fetch->exchange,
                       request_new_subrequest(parent, &url, fetch->head.method, options),
                       &fetch->head, &ORIGIN_BACKEND);
}

void fetch_begin(struct registry_handler *handler, const char *url, const char *accept)
{
    struct request *request = handler->request;
    struct span path = registry_hide_token(request->ecosystem, request->url.path, &request->arena);

    if (!handler->fetch)
        handler->fetch = arena_new(&request->arena, sizeof(*handler->fetch));
    handler->fetch->accept = accept;
    handler->fetch->redirects = 0;
    begin_subrequest(handler, url,
                     arena_format(&request->arena, DETAIL_ON_BEHALF "%s%.*s",
                                  request->url.host.name,
                                  SPAN_ARGS(span_first(path, MAX_PURPOSE_PATH))));
}

const char *fetch_default_url(const struct registry_handler *handler)
{
    const struct registry_match *match = &handler->match;

    if (!registry_handler_uses_mirror(handler, match->registry))
        return NULL;
    return arena_format(&handler->request->arena, "%s%.*s%.*s",
                        match->packages->mirror->registry.text, SPAN_ARGS(match->path),
                        SPAN_ARGS(handler->request->url.query));
}

const struct head *fetch_response(const struct registry_handler *handler)
{
    return &handler->fetch->exchange.response;
}

const char *fetch_url(const struct registry_handler *handler)
{
    return handler->fetch->url;
}

/* The target of a redirect that can be followed, or NULL. */
static const char *find_redirect(struct registry_handler *handler)
{
    const struct head *response = fetch_response(handler);
    struct span location = registry_handler_field(handler, response, "Location");
    struct buffer whole = {0};

    if (response->status / 100 != 3 || response->status == 304 || !location.length ||
        handler->fetch->head.framing != FRAMING_NONE)
        return NULL;
    url_resolve(handler->fetch->url, span_first(location, span_find(location, "#")), &whole);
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
 * A redirect to a registry is passed to the client, so that the new URL is judged as a package.
 * postern follows it itself in three cases:
 *  - The target names no package, and has a query, which may be a signature.
 *  - The target is the same package, and the normal form would undo the redirect or drop its query.
 *  - The request is for a file, and the target would not be hashed and recorded as one.
 */
static bool client_must_follow(struct registry_handler *handler, const char *target)
{
    struct url url;

    if (handler->fetch->accept || handler->fetch->is_at_mirror || url_parse(span_of(target), &url))
        return false;
    struct registry_match match =
        registry_match_url(handler->policy, &url, &handler->request->arena);
    const struct route *route = &match.route;
    if (!match.packages || match.is_on_other_port)
        return false;
    if (!match.ambiguity && url.query.length && !route->name &&
        (route->kind == ROUTE_UNKNOWN || route->kind == ROUTE_OTHER))
        return false;
    if (!match.ambiguity && is_same_route(route, &handler->match.route) &&
        (url.query.length || !span_same(url.path, match.whole_path)))
        return false;
    return handler->match.route.kind != ROUTE_FILE || route->kind == ROUTE_FILE;
}

static enum response_event handle_head(struct registry_handler *handler)
{
    struct registry_fetch *fetch = handler->fetch;
    struct request *request = fetch->exchange.request;
    struct head *response = &fetch->exchange.response;
    const char *target = find_redirect(handler);

    request->outcome.status = response->status;
    if (fetch->is_at_mirror && (response->status == 401 || response->status == 403))
        return exchange_fail(&fetch->exchange, REASON_BAD_RESPONSE,
                             "the mirror refuses our credentials, so check its auth or token");
    if (!target)
        return RESPONSE_HEAD;
    if (client_must_follow(handler, target)) {
        for (size_t i = 0; i < response->fields.count; i++)
            if (span_is_nocase(response->fields.items[i].name, "Location"))
                response->fields.items[i].value = span_of(target);
        return RESPONSE_HEAD;
    }
    if (++fetch->redirects > MAX_REDIRECTS ||
        (request->url.scheme == SCHEME_HTTPS &&
         span_is_nocase(span_first(span_of(target), 5), "http:")))
        return exchange_fail(&fetch->exchange, REASON_BAD_RESPONSE,
                             "it redirects more than five times, or from HTTPS to HTTP");
    begin_subrequest(
        handler, target,
        arena_format(&handler->request->arena, DETAIL_REDIRECTED "%s", request->url.host.name));
    return RESPONSE_AGAIN;
}

enum response_event fetch_receive(struct registry_handler *handler, struct span *data)
{
    struct registry_fetch *fetch = handler->fetch;
    struct exchange *exchange = &fetch->exchange;
    bool was_open = fetch->is_open;

    fetch->is_open = exchange_open(exchange);
    if (!fetch->is_open)
        return request_has_failed(handler->request) ? RESPONSE_FAILED : RESPONSE_WAIT;
    if (fetch->head.framing == FRAMING_NONE && !exchange->has_sent_all)
        exchange_send_end(exchange, &NO_FIELDS);
    else if (!exchange->has_sent_all && !was_open)
        task_wake(handler->request->task); /* the client's body can now be sent */
    exchange_flush(exchange);

    enum response_event event = exchange_receive(exchange, data);
    if (event == RESPONSE_HEAD)
        return handle_head(handler);
    return event == RESPONSE_INTERIM ? RESPONSE_AGAIN : event;
}

enum response_event fetch_relay_status(struct registry_handler *handler)
{
    const struct head *response = fetch_response(handler);
    struct span challenge = registry_handler_field(handler, response, "WWW-Authenticate");

    registry_handler_answer(handler, response->status);
    if (challenge.length && !handler->fetch->is_at_mirror)
        fields_add(&handler->exchange->response.fields, &handler->request->arena,
                   "WWW-Authenticate", challenge.data);
    return RESPONSE_HEAD;
}

enum response_event fetch_relay_head(struct registry_handler *handler)
{
    const struct registry_fetch *fetch = handler->fetch;
    struct head *response = &handler->exchange->response;

    /* A mirror's error page may repeat the credentials that it was sent. */
    if (fetch->is_at_mirror && fetch_response(handler)->status > 304)
        return fetch_relay_status(handler);
    *response = *fetch_response(handler);
    if (fetch->is_at_mirror || fetch->redirects)
        fields_withhold(&response->fields, "Set-Cookie");
    if (handler->match.route.kind == ROUTE_FILE)
        fields_withhold(&response->fields, "Accept-Ranges");
    return RESPONSE_HEAD;
}

enum response_event fetch_relay(struct registry_handler *handler, struct span *data)
{
    enum response_event event = fetch_receive(handler, data);

    return event == RESPONSE_HEAD ? fetch_relay_head(handler) : event;
}

struct exchange *fetch_upload(struct registry_handler *handler)
{
    struct registry_fetch *fetch = handler->fetch;

    return fetch && fetch->is_open && fetch->head.framing != FRAMING_NONE ? &fetch->exchange : NULL;
}

void fetch_stop(struct registry_handler *handler)
{
    if (!handler->fetch)
        return;
    exchange_clear(&handler->fetch->exchange);
    handler->fetch->is_open = false;
}

size_t fetch_memory(const struct registry_handler *handler)
{
    return handler->fetch ? exchange_memory(&handler->fetch->exchange) : 0;
}
