#include "proxy/upstream/connect.h"

#include <assert.h>

static enum io dial_origin(struct connector *connector, struct request *request)
{
    struct sandbox *sandbox = request->sandbox;
    const char *problem = NULL;

    if (!connector->dial) {
        bool inward = request->decision.reason == REASON_PUBLISH;
        struct dial_plan plan = {request->lookup.addresses, request->lookup.count,
                                 request->url.port, inward ? sandbox->socket_source : -1};
        connector->dial = dial_new(&plan, request->task);
        timer_set(&request->timer, sandbox->policy->timeouts[TIMEOUT_CONNECT]);
    }
    enum io state = dial_step(connector->dial, &connector->upstream, &problem);
    if (state == IO_WAIT)
        return state;
    dial_free(connector->dial);
    connector->dial = NULL;
    request->dialled = connector->upstream.address;
    if (state == IO_FAILED)
        request_fail(request, REASON_CONNECT_ERROR, 0, problem);
    return state;
}

static enum io shake_hands(struct stream *stream, struct request *request)
{
    if (!stream->tls) {
        SSL *tls = tls_connect_to(&request->sandbox->worker->tls, &request->url.host);
        if (!tls) {
            request_fail(request, REASON_ORIGIN_TLS, 0, "TLS cannot be set up");
            return IO_FAILED;
        }
        stream_start_tls(stream, tls);
    }
    enum io state = stream_handshake(stream);
    if (state == IO_FAILED)
        request_fail(request, REASON_ORIGIN_TLS, 0, stream->problem);
    return state;
}

enum io connector_step(struct connector *connector, struct request *request, bool with_tls)
{
    assert(request->stage == STAGE_PASSED);
    enum io state = connector->upstream.stream ? IO_OK : dial_origin(connector, request);

    if (state == IO_OK && with_tls)
        state = shake_hands(connector->upstream.stream, request);
    if (state == IO_WAIT && timer_expired(&request->timer)) {
        request_time_out(request, TIMEOUT_CONNECT);
        state = IO_FAILED;
    }
    if (state == IO_OK)
        timer_stop(&request->timer);
    return state;
}

void connector_clear(struct connector *connector)
{
    dial_free(connector->dial);
    stream_free(connector->upstream.stream);
    *connector = (struct connector){0};
}
