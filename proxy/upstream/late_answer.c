#include "proxy/upstream/late_answer.h"

#include <stdlib.h>

struct late_answer {
    struct lookup lookup; /* the whole answer, and then what is new in it and has passed */
    struct log_ack log_ack;
    bool is_over;
};

struct late_answer *late_answer_new(struct request *request)
{
    struct sandbox *sandbox = request->sandbox;

    if (!request->lookup.is_partial || !request->lookup.count)
        return NULL;
    struct late_answer *late = memory_new(sizeof(*late));
    late->lookup = request->lookup;
    resolver_await_whole(sandbox->worker->resolver, &request->url.host, sandbox->identity,
                         &late->lookup, request->task);
    return late;
}

static bool is_known(const struct lookup *lookup, const struct address *address)
{
    for (size_t i = 0; i < lookup->count; i++)
        if (address_equal(&lookup->addresses[i], address))
            return true;
    return false;
}

/* Keeps the new addresses that pass just as the request has: unread, and by the same route. */
static void judge(struct lookup *lookup, const struct request *request)
{
    size_t before = lookup->count;

    lookup->count = 0;
    for (size_t i = 0; i < before; i++) {
        struct facts facts = request_facts(request, &lookup->addresses[i]);
        struct decision decision = engine_decide(request->sandbox->policy, &facts);
        if (decision.answer == ANSWER_ALLOW && !decision.parent &&
            !is_known(&request->lookup, &lookup->addresses[i]) &&
            request->lookup.count + lookup->count < LOOKUP_MAX_ADDRESSES)
            lookup->addresses[lookup->count++] = lookup->addresses[i];
    }
}

static void log_addresses(struct late_answer *late, struct request *request)
{
    struct record record = {.event = EVENT_DNS,
                            .host = request->url.host.name,
                            .protocol = "resolver",
                            .addresses = late->lookup.addresses,
                            .address_count = late->lookup.count};

    decision_to_record(&request->decision, &record);
    record.detail = "a late answer";
    sandbox_fill_record(request->sandbox, &record);
    sandbox_log_awaited(request->sandbox, &record, &late->log_ack, request->task);
}

enum io late_answer_step(struct late_answer *late, struct request *request)
{
    if (!late || late->is_over)
        return IO_OK;
    if (late->lookup.state == LOOKUP_PENDING)
        return IO_WAIT;
    if (late->log_ack.state == LOG_ACK_NONE) {
        if (request->all_addresses) /* a squid.conf judges each in the light of all */
            request->all_addresses =
                (void *)arena_copy(&request->arena, &late->lookup, sizeof(late->lookup));
        judge(&late->lookup, request);
        if (late->lookup.count)
            log_addresses(late, request);
    }
    if (late->log_ack.state == LOG_ACK_PENDING)
        return IO_WAIT;
    if (late->log_ack.state == LOG_ACK_FAILED) {
        request_fail(request, REASON_LOG_UNWRITABLE, 0, NULL);
        return IO_FAILED;
    }
    judge(&late->lookup, request); /* the policy may have changed while the log was written */
    for (size_t i = 0; i < late->lookup.count; i++)
        request->lookup.addresses[request->lookup.count++] = late->lookup.addresses[i];
    late->is_over = true;
    return IO_OK;
}

void late_answer_free(struct late_answer *late)
{
    if (!late)
        return;
    lookup_cancel(&late->lookup);
    log_ack_cancel(&late->log_ack);
    free(late);
}
