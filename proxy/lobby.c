#include "proxy/lobby.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/base64.h"
#include "proxy/gate.h"

enum {
    SWEEP_INTERVAL = 30000,
    SWEEP_GROWTH = 1024,    /* this many new sandboxes cause a sweep at once */
    MAX_TURNED_AWAY = 64,   /* connections over a limit that are kept to be told so */
    MAX_CREDENTIALS = 2048, /* in base64 */
};

struct tenant {
    char name[MAX_NAME + 1];
    struct identity identity;
    struct sandbox *sandbox;
    LIST_ENTRY(tenant) link;
};

struct lobby {
    struct worker *worker;
    struct policy *policy; /* held */
    struct table by_name;
    LIST_HEAD(, tenant) tenants;
    size_t count_after_sweep;
    struct waiting_room room;
    bool is_draining;

    struct task task;
    struct timer sweep;
};

static void evict(struct lobby *lobby, struct tenant *tenant)
{
    const struct meter *meter = tenant->sandbox->meter;

    table_remove(&lobby->by_name, span_of(tenant->name));
    LIST_REMOVE(tenant, link);
    sandbox_free(tenant->sandbox);
    meters_release(&lobby->worker->commons->meters, tenant->name,
                   meter->up.used || meter->down.used || meter->logged);
    free(tenant);
}

static void sweep(void *context)
{
    struct lobby *lobby = context;

    for (struct tenant *tenant = LIST_FIRST(&lobby->tenants), *next; tenant; tenant = next) {
        next = LIST_NEXT(tenant, link);
        if (!tenant->sandbox->client_count && !tenant->sandbox->pool.count)
            evict(lobby, tenant);
    }
    lobby->count_after_sweep = lobby->by_name.count;
    timer_set(&lobby->sweep, SWEEP_INTERVAL);
}

struct lobby *lobby_new(struct worker *worker, struct policy *policy)
{
    struct lobby *lobby = memory_new(sizeof(*lobby));

    lobby->worker = worker;
    TAILQ_INIT(&lobby->room.clients);
    lobby->policy = policy_hold(policy);
    worker_follow(worker, policy);
    task_init(&lobby->task, &worker->loop, sweep, lobby);
    timer_init(&lobby->sweep, &lobby->task);
    timer_set(&lobby->sweep, SWEEP_INTERVAL);
    return lobby;
}

void lobby_free(struct lobby *lobby)
{
    for (struct tenant *tenant = LIST_FIRST(&lobby->tenants), *next; tenant; tenant = next) {
        next = LIST_NEXT(tenant, link);
        evict(lobby, tenant);
    }
    table_free(&lobby->by_name, NULL);
    timer_stop(&lobby->sweep);
    task_cancel(&lobby->task);
    policy_release(lobby->policy);
    free(lobby);
}

static struct sandbox *sandbox_for(struct lobby *lobby, const struct guest *guest,
                                   const struct address *source)
{
    char text[ADDRESS_TEXT];
    const char *name = guest ? guest->name : address_format(source, text);
    struct tenant *tenant = table_get(&lobby->by_name, span_of(name));

    if (tenant)
        return tenant->sandbox;
    if (lobby->by_name.count > lobby->count_after_sweep + SWEEP_GROWTH)
        task_wake(&lobby->task);
    tenant = memory_new(sizeof(*tenant));
    snprintf(tenant->name, sizeof(tenant->name), "%s", name);
    tenant->identity = (struct identity){.sandbox = tenant->name,
                                         .instance = lobby->worker->commons->identity->instance};
    tenant->sandbox =
        sandbox_new(lobby->worker, &tenant->identity, guest ? guest->policy : lobby->policy,
                    meters_hold(&lobby->worker->commons->meters, name));
    tenant->sandbox->lobby = lobby;
    tenant->sandbox->is_draining = lobby->is_draining;
    table_put(&lobby->by_name, span_of(name), tenant);
    LIST_INSERT_HEAD(&lobby->tenants, tenant, link);
    return tenant->sandbox;
}

static bool must_be_dropped(const struct sandbox *sandbox)
{
    uint64_t limit = sandbox->policy->limits[LIMIT_CONNECTIONS];

    return sandbox_has_its_share(sandbox) ||
           (limit && sandbox->meter->connections >= limit + MAX_TURNED_AWAY);
}

static void drop(struct client *client, const char *detail)
{
    sandbox_note(client->sandbox, &(struct record){.event = EVENT_TUNNEL,
                                                   .verdict = VERDICT_DENY,
                                                   .reason = REASON_LIMIT,
                                                   .source = &client->source,
                                                   .detail = detail});
    client_abort(client);
    client_free(client);
}

/*
 * Where the source alone does not settle who it is, a connection counts against nobody until its
 * first request. All such share one room, and the oldest gives way, so that neither strangers nor
 * neighbours at the same address can keep a client out.
 */
static bool must_wait(const struct policy *policy, const struct address *source)
{
    return policy->guest_count &&
           (policy_takes_login(policy, source) || !policy_guest(policy, source, ""));
}

struct client *lobby_admit(struct lobby *lobby, int fd, const struct address *source)
{
    bool waits = must_wait(lobby->policy, source);
    struct sandbox *sandbox =
        sandbox_for(lobby, waits ? NULL : policy_guest(lobby->policy, source, ""), source);
    bool is_excess = !waits && must_be_dropped(sandbox);
    struct client *client = client_new(sandbox, fd);

    client->source = *source;
    if (is_excess) {
        drop(client, "the client has too many connections");
        return NULL;
    }
    if (!waits)
        return client;
    if (lobby->room.count > lobby->worker->commons->max_waiting_each)
        drop(TAILQ_FIRST(&lobby->room.clients),
             "too many connections have yet to identify themselves");
    client->is_over_limit = false;
    client_seat(client, &lobby->room);
    return client;
}

/* Only a digest of the credentials is kept. It is empty if there are none. */
static void read_login(const struct head *head, char digest[SHA256_TEXT])
{
    struct buffer login = {0};
    struct span value, scheme;

    digest[0] = '\0';
    if (fields_find(&head->fields, FIELD_PROXY_AUTHORIZATION, &value) == 1 &&
        span_cut(&value, ' ', &scheme) && span_is_nocase(scheme, "Basic") &&
        value.length <= MAX_CREDENTIALS && base64_decode(value, &login))
        sha256_text(buffer_span(&login), digest);
    buffer_free(&login);
}

enum reason lobby_identify(struct lobby *lobby, struct client *client, struct request *request,
                           const struct head *head)
{
    const struct policy *policy = lobby->policy;

    read_login(head, client->login_sha256);
    const struct guest *guest = policy_guest(policy, &client->source, client->login_sha256);
    struct sandbox *sandbox = sandbox_for(lobby, guest, &client->source);
    if (sandbox != client->sandbox) {
        bool is_excess = must_be_dropped(sandbox);
        client_move(client, sandbox);
        request_move(request, sandbox);
        client->is_over_limit |= is_excess;
    }
    if (guest || !policy->guest_count) {
        client_seat(client, NULL);
        return REASON_NONE;
    }
    return policy_takes_login(policy, &client->source) ? REASON_BAD_CREDENTIALS
                                                       : REASON_UNKNOWN_CLIENT;
}

/* The new policy may know a client under another name, or not at all. */
static void identify_again(struct lobby *lobby, struct client *client)
{
    const struct guest *guest = policy_guest(lobby->policy, &client->source, client->login_sha256);

    if (!guest && lobby->policy->guest_count) {
        client->is_revoked = true;
        return;
    }
    struct sandbox *sandbox = sandbox_for(lobby, guest, &client->source);
    if (sandbox != client->sandbox) {
        client_move(client, sandbox);
        client->is_over_limit = false; /* it was admitted */
    }
}

static void reconsider_all(struct lobby *lobby, struct sandbox *sandbox)
{
    for (struct client *client = LIST_FIRST(&sandbox->clients), *next; client; client = next) {
        next = LIST_NEXT(client, link);
        if (client->is_identified)
            identify_again(lobby, client);
    }
    for (struct request *request = LIST_FIRST(&sandbox->requests), *next; request; request = next) {
        next = LIST_NEXT(request, link);
        if (request->client->sandbox != sandbox)
            request_move(request, request->client->sandbox);
        gate_reconsider(request);
    }
}

void lobby_reload(struct lobby *lobby, struct policy *policy)
{
    struct policy *old = lobby->policy;
    struct tenant *tenant;

    lobby->policy = policy_hold(policy);
    worker_follow(lobby->worker, policy);
    LIST_FOREACH (tenant, &lobby->tenants, link) {
        const struct guest *guest = policy_guest_named(policy, tenant->name);
        policy_release(tenant->sandbox->policy);
        tenant->sandbox->policy = policy_hold(guest ? guest->policy : policy);
        pool_clear(
            &tenant->sandbox->pool); /* they may go through another parent, or trust other roots */
    }
    LIST_FOREACH (tenant, &lobby->tenants, link)
        reconsider_all(lobby, tenant->sandbox);
    policy_release(old);
}

void lobby_drain(struct lobby *lobby)
{
    struct tenant *tenant;

    lobby->is_draining = true;
    LIST_FOREACH (tenant, &lobby->tenants, link)
        sandbox_drain(tenant->sandbox);
}
