#include "proxy/squid/filter.h"

#include "proxy/http/target.h"
#include "proxy/request/exchange.h"
#include "proxy/squid/access_log.h"
#include "rules/squid/config.h"

#define FORWARDED_FOR "X-Forwarded-For"

/* Sets the host and port: with no-vhost always, and otherwise if the target has none. */
static const char *find_site(const struct squid_port *port, const struct head *head,
                             struct url *url)
{
    struct span site = span_of(port->default_site);

    if (!port->ignores_host && url->host.name[0])
        return NULL;
    if (!port->ignores_host)
        fields_find(&head->fields, FIELD_HOST, &site);
    const char *problem = host_parse_authority(site, &url->host, &url->port);
    url->scheme = SCHEME_HTTP;
    url->port = url->port ? url->port : scheme_default_port(SCHEME_HTTP);
    return problem;
}

/* On an accelerator port, clients talk to postern as they would to an origin. */
static bool read_accelerated_url(struct request *request, const struct head *head,
                                 const char **problem)
{
    const struct squid *squid = request->sandbox->policy->squid;
    const struct squid_port *port =
        squid ? squid_find_port(squid, request->client->listener) : NULL;
    struct url *url = &request->url;

    if (!port || !port->is_accelerator)
        return false;
    if (span_is_nocase(head->method, "CONNECT")) {
        *problem = TARGET_NO_CONNECT;
    } else if (target_is_path(head)) {
        if (!(*problem = find_site(port, head, url)))
            *problem = url_parse_path(head->target, url);
    } else if (!(*problem = target_read_absolute(head, url))) {
        *problem =
            url->scheme == SCHEME_HTTP ? find_site(port, head, url) : "this port takes only http";
    }
    return true;
}

static void set_forwarded_for(const struct squid *squid, struct request *request, struct head *head)
{
    struct buffer value = {0};
    char source[ADDRESS_TEXT];

    if (squid->forwarded_for == FORWARDED_TRANSPARENT)
        return;
    if (squid->forwarded_for != FORWARDED_TRUNCATE &&
        fields_join(&head->fields, FORWARDED_FOR, &value))
        buffer_add_text(&value, ", ");
    buffer_add_text(&value, squid->forwarded_for == FORWARDED_OFF
                                ? "unknown"
                                : address_format(&request->client->source, source));
    fields_withhold(&head->fields, FORWARDED_FOR);
    if (squid->forwarded_for != FORWARDED_DELETE)
        fields_add(&head->fields, &request->arena, FORWARDED_FOR,
                   arena_text(&request->arena, buffer_text(&value)));
    buffer_free(&value);
}

static void adapt_request(struct request *request, struct head *head)
{
    const struct squid *squid = request->sandbox->policy->squid;

    if (!squid)
        return;
    /* The method and the port are sent as the ACLs see them. */
    request->method = head->method = squid_method(head->method);
    request->url.port_spelled = false;
    if (head->size >= squid->request_head_limit)
        request_fail(request, REASON_BAD_REQUEST, 431, "its head reaches request_header_max_size");
    if (head->websocket) {
        struct facts facts = request_facts(request, NULL);
        head->websocket = squid_allows_websocket(squid, &facts);
    }
    head->omits_via = !squid->adds_via;
    set_forwarded_for(squid, request, head);
}

/*
 * Dify treats a 401 or 403 that names Squid as blocked. So refusals name it, and origins must not.
 */
static void adapt_response(const struct squid *squid, struct request *request,
                           struct head *response)
{
    response->omits_via = !squid->adds_via;
    for (size_t i = 0; i < response->fields.count; i++) {
        struct field *field = &response->fields.items[i];
        if (span_is_nocase(field->name, "X-Squid-Error") ||
            ((field->kind == FIELD_VIA || span_is_nocase(field->name, "Server")) &&
             span_contains_nocase(field->value, "squid")))
            field->kind = FIELD_HOP_BY_HOP;
        if (response->status >= 200 && span_is_nocase(field->name, "Content-Type"))
            request->outcome.media_type =
                arena_copy(&request->arena, field->value.data, span_find(field->value, "; "));
    }
}

static void adapt_refusal(struct request *request, struct head *response)
{
    const struct squid *squid = request->sandbox->policy->squid;

    if (!squid)
        return;
    adapt_response(squid, request, response);
    fields_add(&response->fields, &request->arena, "Server", "squid (" PROXY_NAME ")");
    if (response->status == 403)
        fields_add(&response->fields, &request->arena, "X-Squid-Error", "ERR_ACCESS_DENIED 0");
}

static enum response_event receive(struct filter_slot *slot, struct span *data)
{
    struct exchange *exchange = slot->exchange;
    const struct squid *squid = exchange->request->sandbox->policy->squid;
    enum response_event event = exchange_receive_next(slot, data);

    if (!squid || (event != RESPONSE_HEAD && event != RESPONSE_INTERIM))
        return event;
    if (exchange->response.size >= squid->reply_head_limit)
        return exchange_fail(exchange, REASON_BAD_RESPONSE,
                             "its head reaches reply_header_max_size");
    adapt_response(squid, exchange->request, &exchange->response);
    return event;
}

static void finish(const struct request *request)
{
    if (request->sandbox->policy->squid && (request->gate.is_logged || request_has_failed(request)))
        access_log_add(request);
}

const struct filter SQUID_FILTER = {.read_url = read_accelerated_url,
                                    .adapt_request = adapt_request,
                                    .adapt_refusal = adapt_refusal,
                                    .finish = finish,
                                    .receive = receive};
