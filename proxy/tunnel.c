/*
 *   trying raw -> a tcp:// rule decides it -----------------------------------> passage
 *              -> vetting (CONNECT only) -> sniffing -> HTTP/1 ---------------> http/server
 *                                                    -> TLS -> judging -------> passage
 *                                                           -> shaking hands -> http/server
 *
 * Vetting comes before the 200 because that is the last chance to refuse in words. The origin is
 * dialled only after the first bytes have been checked.
 */
#include "proxy/tunnel.h"

#include <stdlib.h>

#include "proxy/gate.h"
#include "proxy/http/parse.h"
#include "proxy/http/server.h"
#include "proxy/http2/server.h"
#include "proxy/passage.h"
#include "proxy/tls/hello.h"

enum {
    TLS_HANDSHAKE_RECORD = 22,
    /* A connection that is denied whatever it carries is read only to refuse it in its protocol. */
    DENIED_SNIFF_TIME = 500,
};

struct tunnel {
    struct client *client;
    struct request *request;
    enum manner manner;
    enum {
        TRYING_RAW,
        VETTING,
        SNIFFING,
        JUDGING,
        SHAKING_HANDS
    } state;
    struct hello hello;
};

static struct request *take_request(struct tunnel *tunnel)
{
    struct request *request = tunnel->request;

    tunnel->request = NULL;
    return request;
}

static enum step refuse(struct tunnel *tunnel, enum reason reason, const char *detail,
                        enum manner manner)
{
    request_fail(tunnel->request, reason, 0, detail);
    return passage_refuse(tunnel->client, tunnel->request, manner);
}

/* Under squid.conf, a tunnel is looked into only for ssl_bump, whose lines alone judge the name. */
static bool is_squids(const struct request *request)
{
    return request->sandbox->policy->squid;
}

static bool is_denied(const struct request *request, enum scheme scheme)
{
    return gate_preview(request, scheme).answer == ANSWER_DENY;
}

static bool is_hopeless(const struct request *request)
{
    return is_denied(request, SCHEME_HTTP) && is_denied(request, SCHEME_HTTPS);
}

static enum step begin_sniffing(struct tunnel *tunnel)
{
    if (is_hopeless(tunnel->request))
        timer_set(&tunnel->client->timer, DENIED_SNIFF_TIME);
    else
        client_set_timeout(tunnel->client, TIMEOUT_REQUEST);
    tunnel->state = SNIFFING;
    return STEP_AGAIN;
}

static enum step try_raw(struct tunnel *tunnel)
{
    struct request *request = tunnel->request;
    bool has_rule = request->stage != STAGE_NEW || !is_denied(request, SCHEME_TCP);
    enum gate gate = has_rule ? gate_judge(request) : GATE_INSPECT;

    if (gate == GATE_WAIT)
        return STEP_WAIT;
    if (gate != GATE_INSPECT)
        return passage_enter(tunnel->client, take_request(tunnel), tunnel->manner);
    request->url.scheme = SCHEME_HTTPS;
    request->other_schemes = SCHEME_HTTP;
    tunnel->state = VETTING;
    return tunnel->manner == MANNER_CONNECT ? STEP_AGAIN : begin_sniffing(tunnel);
}

static enum step serve_http(struct tunnel *tunnel, enum scheme scheme)
{
    struct url url = tunnel->request->url;

    url.scheme = scheme;
    request_discard(take_request(tunnel));
    return (stream_speaks_http2(tunnel->client->stream) ? http2_server_enter
                                                        : http_server_enter)(tunnel->client, &url);
}

static enum step vet(struct tunnel *tunnel)
{
    struct request *request = tunnel->request;
    enum gate gate = gate_judge(request);

    if (gate == GATE_WAIT)
        return STEP_WAIT;
    if (gate == GATE_CLOSED)
        return passage_refuse(tunnel->client, request, MANNER_CONNECT);
    passage_greet(tunnel->client);
    return begin_sniffing(tunnel);
}

static enum step refuse_raw(struct tunnel *tunnel, const char *detail)
{
    struct request *request = tunnel->request;
    struct decision decision = gate_preview(request, SCHEME_TCP);

    request->url.scheme = SCHEME_TCP;
    request->decision = decision;
    /* Suggesting a tcp:// rule would be of no use against a denial. */
    if (decision.reason != REASON_DENY_RULE)
        request->decision = (struct decision){.reason = REASON_NOT_HTTP,
                                              .detail = detail,
                                              .is_squids = decision.is_squids,
                                              .has_request_rules = decision.has_request_rules};
    if (request->stage != STAGE_FAILED)
        request_deny(request, NULL);
    return passage_refuse(tunnel->client, request, MANNER_RAW);
}

static enum step take_hello(struct tunnel *tunnel)
{
    struct request *request = tunnel->request;
    const struct host *name = &tunnel->hello.name;

    request->protocol = "tls";
    request->other_schemes = 0;
    request->has_ech = tunnel->hello.has_ech;
    if (is_squids(request))
        request->server_name = arena_text(&request->arena, name->name);
    else if (name->name[0] && !host_equal(name, &request->url.host))
        return refuse(tunnel, REASON_NAME_MISMATCH,
                      arena_format(&request->arena, "TLS asks for %s", name->name), MANNER_TLS);
    tunnel->state = JUDGING;
    return STEP_AGAIN;
}

static enum step sniff(struct tunnel *tunnel)
{
    struct stream *stream = tunnel->client->stream;
    enum io state = IO_OK;

    stream_flush(stream);
    for (; state == IO_OK; state = stream_fill(stream)) {
        struct span bytes = buffer_span(&stream->in);
        if (bytes.length && bytes.data[0] == TLS_HANDSHAKE_RECORD) {
            enum hello_result result = hello_parse(bytes, &tunnel->hello);
            if (result != HELLO_PARTIAL)
                return result == HELLO_COMPLETE
                           ? take_hello(tunnel)
                           : refuse_raw(tunnel, "its ClientHello is malformed");
        } else {
            enum parse_result result = parse_looks_like_request(bytes);
            if (result != PARSE_PARTIAL)
                return result == PARSE_COMPLETE && !is_squids(tunnel->request)
                           ? serve_http(tunnel, SCHEME_HTTP)
                           : refuse_raw(tunnel, NULL);
        }
    }
    if (state == IO_WAIT)
        return timer_expired(&tunnel->client->timer)
                   ? refuse_raw(tunnel, "the client waits for the server to speak first")
                   : STEP_WAIT;
    return buffer_length(&stream->in) || is_hopeless(tunnel->request) ? refuse_raw(tunnel, NULL)
                                                                      : STEP_DONE;
}

static enum step begin_inspecting(struct tunnel *tunnel)
{
    struct client *client = tunnel->client;

    /* The 200 must go out in the clear. Only a client that reads nothing can hold it up. */
    if (stream_flush(client->stream) != IO_OK)
        return STEP_DONE;
    SSL *tls = tls_accept_as(&client->sandbox->worker->tls, &tunnel->request->url.host);
    if (!tls)
        return refuse(tunnel, REASON_CLIENT_TLS, "no certificate could be made", MANNER_TLS);
    stream_start_tls(client->stream, tls);
    client_set_timeout(client, TIMEOUT_REQUEST);
    tunnel->state = SHAKING_HANDS;
    return STEP_AGAIN;
}

/*
 * Under squid.conf the ClientHello may name another host than the CONNECT did. The requests would
 * be sent there, so a CONNECT to that host must pass too.
 */
static enum step judge_announced_name(struct tunnel *tunnel)
{
    struct request *request = tunnel->request;
    struct url url = request->url;

    url.host = tunnel->hello.name;
    request_aim(request, &url, request->method, NULL, NULL);
    return STEP_AGAIN;
}

static enum step judge(struct tunnel *tunnel)
{
    struct request *request = tunnel->request;

    switch (gate_judge(request)) {
    case GATE_WAIT:
        return STEP_WAIT;
    case GATE_CLOSED:
        return passage_refuse(tunnel->client, request, MANNER_TLS);
    case GATE_INSPECT:
        if (tunnel->hello.name.name[0] && !host_equal(&tunnel->hello.name, &request->url.host))
            return judge_announced_name(tunnel);
        return begin_inspecting(tunnel);
    case GATE_OPEN:
        break;
    }
    /* Without a name, a shared server would answer for whichever site is its default. */
    if (!tunnel->hello.name.name[0] && !request->url.host.address.family && !is_squids(request))
        return refuse(tunnel, REASON_NAME_MISMATCH, "TLS asks for no name", MANNER_TLS);
    return passage_enter(tunnel->client, take_request(tunnel), MANNER_TLS);
}

static enum step shake_hands(struct tunnel *tunnel)
{
    struct client *client = tunnel->client;
    enum io state = stream_handshake(client->stream);

    if (state == IO_OK)
        return serve_http(tunnel, SCHEME_HTTPS);
    if (state == IO_WAIT && !timer_expired(&client->timer))
        return STEP_WAIT;
    if (state == IO_WAIT)
        request_time_out(tunnel->request, TIMEOUT_REQUEST);
    request_fail(tunnel->request, REASON_CLIENT_TLS, 0, client->stream->problem);
    return STEP_DONE;
}

static enum step step_tunnel(struct client *client)
{
    static enum step (*const steps[])(struct tunnel *) = {[TRYING_RAW] = try_raw,
                                                          [VETTING] = vet,
                                                          [SNIFFING] = sniff,
                                                          [JUDGING] = judge,
                                                          [SHAKING_HANDS] = shake_hands};
    struct tunnel *tunnel = client->state;

    return steps[tunnel->state](tunnel);
}

static size_t tunnel_memory(const void *state)
{
    const struct tunnel *tunnel = state;

    return sizeof(*tunnel) + request_memory(tunnel->request);
}

static enum step shed_tunnel(struct client *client)
{
    struct tunnel *tunnel = client->state;

    request_exceed(tunnel->request, LIMIT_MEMORY);
    return tunnel->state <= VETTING ? passage_refuse(client, tunnel->request, tunnel->manner)
                                    : client_abort(client);
}

static void free_tunnel(void *state)
{
    struct tunnel *tunnel = state;

    if (tunnel->request)
        request_fail(tunnel->request, REASON_NO_REQUEST, 0, NULL);
    request_free(tunnel->request);
    free(tunnel);
}

static enum step enter(struct client *client, struct request *request, enum manner manner)
{
    static const struct phase tunnelling = {
        .step = step_tunnel, .free = free_tunnel, .memory = tunnel_memory, .shed = shed_tunnel};
    struct tunnel *tunnel = memory_new(sizeof(*tunnel));

    *tunnel = (struct tunnel){.client = client, .request = request, .manner = manner};
    request->url.scheme = SCHEME_TCP;
    request->other_schemes = SCHEME_HTTP | SCHEME_HTTPS;
    request->protocol = "tcp"; /* as far as anyone knows yet */
    return client_enter(client, &tunnelling, tunnel);
}

enum step tunnel_enter_connect(struct client *client, struct request *request)
{
    request->event = EVENT_TUNNEL;
    request->method = (struct span){0};
    request->url.port_spelled = false;
    if (!is_squids(request)) {
        request->fields = (struct fields){0};
        arena_free(&request->arena);
    }
    return enter(client, request, MANNER_CONNECT);
}

enum step tunnel_enter_captured(struct client *client, const struct endpoint *destination)
{
    struct request *request = request_new(client, EVENT_TUNNEL);

    request->url.scheme = SCHEME_TCP;
    request->url.port = destination->port;
    if (!names_find(&client->sandbox->names, &destination->address, &request->url.host) ||
        address_is_loopback(&destination->address))
        request_fail(request, REASON_UNKNOWN_ADDRESS, 0, NULL);
    return enter(client, request, MANNER_RAW);
}
