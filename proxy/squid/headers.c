#include "proxy/squid/headers.h"

#include "rules/squid/config.h"

#define FORWARDED_FOR "X-Forwarded-For"

static const struct squid_port *port_of(const struct request *request)
{
    const struct squid *squid = request->sandbox->policy->squid;

    return squid ? squid_find_port(squid, request->client->listener) : NULL;
}

bool squid_is_accelerated(const struct request *request)
{
    return port_of(request) && port_of(request)->is_accelerator;
}

const char *squid_find_default_site(const struct request *request, const struct head *head,
                                    struct url *url)
{
    const struct squid_port *port = port_of(request);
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

void squid_adapt_request(struct request *request, struct head *head)
{
    const struct squid *squid = request->sandbox->policy->squid;

    if (!squid)
        return;
    /* Both are sent as the ACLs see them. */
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

const char *squid_check_response(const struct request *request, const struct head *response)
{
    const struct squid *squid = request->sandbox->policy->squid;

    return squid && response->size >= squid->reply_head_limit
               ? "its head reaches reply_header_max_size"
               : NULL;
}

void squid_adapt_response(struct request *request, struct head *response)
{
    const struct squid *squid = request->sandbox->policy->squid;

    if (!squid)
        return;
    response->omits_via = !squid->adds_via;
    for (size_t i = 0; i < response->fields.count; i++) {
        struct field *field = &response->fields.items[i];
        if (span_is_nocase(field->name, "X-Squid-Error") ||
            ((field->kind == FIELD_VIA || span_is_nocase(field->name, "Server")) &&
             span_contains_nocase(field->value, "squid")))
            field->kind = FIELD_HOP_BY_HOP;
        if (response->status >= 200 && span_is_nocase(field->name, "Content-Type"))
            request->media_type =
                arena_copy(&request->arena, field->value.data, span_find(field->value, "; "));
    }
}

void squid_sign_refusal(struct request *request, struct head *response)
{
    if (!request->sandbox->policy->squid)
        return;
    squid_adapt_response(request, response);
    fields_add(&response->fields, &request->arena, "Server", "squid (" PROXY_NAME ")");
    if (response->status == 403)
        fields_add(&response->fields, &request->arena, "X-Squid-Error", "ERR_ACCESS_DENIED 0");
}
