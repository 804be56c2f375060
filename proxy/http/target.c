#include "proxy/http/target.h"

#include "proxy/http1/write.h"
#include "proxy/request/filter.h"
#include "rules/override_headers.h"

/* More Via entries of postern's own than this mean a loop, and not nested sandboxes. */
enum {
    MAX_POSTERNS_IN_VIA = 8
};

static const char *read_connect(const struct head *head, struct url *url)
{
    const char *problem = host_parse_authority(head->target, &url->host, &url->port);

    if (!problem && !url->port)
        return "CONNECT needs a host and a port";
    return !problem && head->framing != FRAMING_NONE ? "CONNECT must not have a body" : problem;
}

const char *target_read_absolute(const struct head *head, struct url *url)
{
    const char *problem = url_parse(head->target, url);

    if (problem || url->scheme == SCHEME_TCP)
        return problem ? problem : "the scheme must be http or https";
    if (!url->path.length)
        url->path = span_of(span_is(head->method, "OPTIONS") && !url->query.length ? "*" : "/");
    return NULL;
}

bool target_is_path(const struct head *head)
{
    return span_starts(head->target, "/") ||
           (span_is(head->target, "*") && span_is(head->method, "OPTIONS"));
}

static const char *read_url(struct request *request, const struct head *head,
                            const struct url *tunnel)
{
    struct url *url = &request->url;
    const char *problem;

    FOR_EACH_FILTER (filter, request->client->pipeline)
        if (!tunnel && (*filter)->read_url && (*filter)->read_url(request, head, &problem))
            return problem;
    if (span_is_nocase(head->method, "CONNECT"))
        return tunnel || !span_is(head->method, "CONNECT") ? TARGET_NO_CONNECT
                                                           : read_connect(head, url);
    if (!target_is_path(head))
        return target_read_absolute(head, url);
    if (!tunnel)
        return "this is a proxy, so the target must be a whole URL";
    *url = *tunnel;
    return url_parse_path(head->target, url);
}

/* Fails the request unless `host` and `port`, which may be 0, are the tunnel's. */
static void check_agreement(struct request *request, const struct url *tunnel,
                            const struct host *host, uint16_t port)
{
    char text[AUTHORITY_TEXT];

    if (host_equal(host, &tunnel->host) && (!port || port == tunnel->port))
        return;
    const char *detail =
        arena_format(&request->arena, "the request is for %s", host_format(host, port, text));
    request->url.host = tunnel->host;
    request->url.port = tunnel->port;
    request_fail(request, REASON_NAME_MISMATCH, 0, detail);
}

/* Outside a tunnel the target decides, and Host is replaced. In a tunnel, all must agree. */
static void check_host(struct request *request, const struct head *head, const struct url *tunnel)
{
    struct url *url = &request->url;
    struct host host = url->host;
    uint16_t port = 0;
    struct span value;

    if (fields_find(&head->fields, FIELD_HOST, &value)) {
        const char *problem = host_parse_authority(value, &host, &port);
        if (problem) {
            request_fail(request, REASON_BAD_REQUEST, 0, problem);
            return;
        }
    }
    if (host_equal(&host, &url->host))
        url->port_spelled = port == url->port;
    if (!tunnel)
        return;
    check_agreement(request, tunnel, &url->host, url->port);
    check_agreement(request, tunnel, &host, port);
    if (url->scheme != tunnel->scheme)
        request_fail(request, REASON_NAME_MISMATCH, 0, "the request is for another scheme");
}

static bool is_looping(const struct head *head)
{
    size_t count = 0;

    for (size_t i = 0; i < head->fields.count; i++) {
        struct span rest = head->fields.items[i].value, hop;
        while (head->fields.items[i].kind == FIELD_VIA && rest.length) {
            span_cut(&rest, ',', &hop);
            count += span_ends(span_trim(hop), " " PROXY_NAME);
        }
    }
    return count >= MAX_POSTERNS_IN_VIA;
}

bool target_read(struct request *request, struct head *head, struct http_error error,
                 const struct url *tunnel)
{
    const char *problem = head->target.length ? read_url(request, head, tunnel) : error.text;
    uint64_t forwards;

    request->method = head->method;
    request->fields = head->fields;
    request->version = head->is_http2 ? "2.0" : head->is_http10 ? "1.0" : "1.1";
    if (problem)
        request->url = tunnel ? *tunnel : (struct url){0};
    if (error.status || problem) {
        request_fail(request, REASON_BAD_REQUEST, error.status,
                     error.status ? error.text : problem);
        return false;
    }
    check_host(request, head, tunnel);
    FOR_EACH_FILTER (filter, request->client->pipeline)
        if ((*filter)->adapt_request)
            (*filter)->adapt_request(request, head);
    for (size_t i = 0; i < head->fields.count; i++)
        overrides_add_field(&request->overrides, head->fields.items[i].name,
                            head->fields.items[i].value, &request->arena);
    if (is_looping(head))
        request_fail(request, REASON_LOOP, 0, NULL);
    if (http_max_forwards(head, &forwards) && !forwards)
        request_fail(request, REASON_MAX_FORWARDS, 0, NULL);
    return !request_has_failed(request);
}
