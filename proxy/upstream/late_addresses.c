#include "proxy/upstream/late_addresses.h"

#include <stdlib.h>

#include "proxy/request/gate.h"
#include "proxy/request/verdict.h"

struct late_addresses {
    struct lookup lookup; /* the whole answer, and later only its new, allowed addresses */
    struct log_ack log_ack;
    bool is_over;
};

struct late_addresses *late_addresses_new(struct request *request)
{
    struct sandbox *sandbox = request->sandbox;

    if (!request->route.lookup.is_partial || !request->route.lookup.count)
        return NULL;
    struct late_addresses *late = memory_new(sizeof(*late));
    late->lookup = request->route.lookup;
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

/* Keeps only the addresses that are new, that the gate allows, and that there is room for. */
static void filter_addresses(struct lookup *lookup, struct request *request)
{
    size_t before = lookup->count;

    lookup->count = 0;
    for (size_t i = 0; i < before; i++) {
        if (gate_allows_late_address(request, &lookup->addresses[i]) &&
            !is_known(&request->route.lookup, &lookup->addresses[i]) &&
            request->route.lookup.count + lookup->count < LOOKUP_MAX_ADDRESSES)
            lookup->addresses[lookup->count++] = lookup->addresses[i];
    }
}

enum io late_addresses_step(struct late_addresses *late, struct request *request)
{
    if (!late || late->is_over)
        return IO_OK;
    if (late->lookup.state == LOOKUP_PENDING)
        return IO_WAIT;
    if (late->log_ack.state == LOG_ACK_NONE) {
        if (request->route.all_addresses) /* the rules read the addresses as a set */
            request->route.all_addresses =
                (void *)arena_copy(&request->arena, &late->lookup, sizeof(late->lookup));
        filter_addresses(&late->lookup, request);
        if (late->lookup.count)
            verdict_log_late_addresses(request, &late->lookup, &late->log_ack);
    }
    if (late->log_ack.state == LOG_ACK_PENDING)
        return IO_WAIT;
    if (late->log_ack.state == LOG_ACK_FAILED) {
        request_fail(request, REASON_LOG_UNWRITABLE, 0, NULL);
        return IO_FAILED;
    }
    filter_addresses(&late->lookup,
                     request); /* the policy may have changed while the log was written */
    for (size_t i = 0; i < late->lookup.count; i++)
        request->route.lookup.addresses[request->route.lookup.count++] = late->lookup.addresses[i];
    late->is_over = true;
    return IO_OK;
}

void late_addresses_free(struct late_addresses *late)
{
    if (!late)
        return;
    lookup_cancel(&late->lookup);
    log_ack_cancel(&late->log_ack);
    free(late);
}
