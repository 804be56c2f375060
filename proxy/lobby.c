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
    char name[64 + 1];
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
    bool is_draining;

    struct task task;
    struct timer sweep;
};

static void evict(struct lobby *lobby, struct tenant *tenant)
{
    table_remove(&lobby->by_name, span_of(tenant->name));
    LIST_REMOVE(tenant, link);
    sandbox_free(tenant->sandbox);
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
    lobby->policy = policy_hold(policy);
    tls_context_extend_roots(&worker->tls, policy->extra_roots);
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

static const char *name_for(const struct guest *guest, const struct address *source,
                            char text[ADDRESS_TEXT])
{
    return guest ? guest->name : address_format(source, text);
}

static struct sandbox *sandbox_for(struct lobby *lobby, const struct guest *guest,
                                   const struct address *source)
{
    char text[ADDRESS_TEXT];
    const char *name = name_for(guest, source, text);
    struct tenant *tenant = table_get(&lobby->by_name, span_of(name));

    if (tenant)
        return tenant->sandbox;
    if (lobby->by_name.count > lobby->count_after_sweep + SWEEP_GROWTH)
        task_wake(&lobby->task);
    tenant = memory_new(sizeof(*tenant));
    snprintf(tenant->name, sizeof(tenant->name), "%s", name);
    tenant->identity = (struct identity){tenant->name, lobby->worker->commons->identity->instance};
    tenant->sandbox =
        sandbox_new(lobby->worker, &tenant->identity, guest ? guest->policy : lobby->policy);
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

struct client *lobby_admit(struct lobby *lobby, int fd, const struct address *source)
{
    struct sandbox *sandbox = sandbox_for(lobby, policy_guest(lobby->policy, source, ""), source);
    bool is_excess = must_be_dropped(sandbox);
    struct client *client = client_new(sandbox, fd);

    client->source = *source;
    if (!is_excess)
        return client;
    sandbox_note(sandbox, &(struct record){.event = EVENT_TUNNEL,
                                           .verdict = VERDICT_DENY,
                                           .reason = REASON_LIMIT,
                                           .source = source,
                                           .detail = "the client has too many connections"});
    client_abort(client);
    client_free(client);
    return NULL;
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

    if (!policy->guest_count)
        return REASON_NONE;
    read_login(head, client->login_sha256);
    const struct guest *guest = policy_guest(policy, &client->source, client->login_sha256);
    struct sandbox *sandbox = sandbox_for(lobby, guest, &client->source);
    if (sandbox != client->sandbox) {
        bool is_excess = must_be_dropped(sandbox);
        client_move(client, sandbox);
        request_move(request, sandbox);
        client->is_over_limit |= is_excess;
    }
    if (guest)
        return REASON_NONE;
    return policy_takes_login(policy, &client->source) ? REASON_BAD_CREDENTIALS
                                                       : REASON_UNKNOWN_CLIENT;
}

/* Whether the new policy still knows the client under its sandbox's name. */
static bool is_still_known(const struct lobby *lobby, const struct client *client)
{
    const struct guest *guest = policy_guest(lobby->policy, &client->source, client->login_sha256);
    char text[ADDRESS_TEXT];

    return (guest || !lobby->policy->guest_count) &&
           strcmp(name_for(guest, &client->source, text), client->sandbox->identity->sandbox) == 0;
}

static void reload_sandbox(const struct lobby *lobby, struct sandbox *sandbox)
{
    const struct guest *guest = policy_guest_named(lobby->policy, sandbox->identity->sandbox);
    struct policy *old = sandbox->policy;
    struct request *request;
    struct client *client;

    sandbox->policy = policy_hold(guest ? guest->policy : lobby->policy);
    pool_clear(&sandbox->pool); /* they may go through another parent, or trust other roots */
    LIST_FOREACH (client, &sandbox->clients, link)
        client->is_revoked |= client->is_identified && !is_still_known(lobby, client);
    LIST_FOREACH (request, &sandbox->requests, link)
        gate_reconsider(request);
    policy_release(old);
}

void lobby_reload(struct lobby *lobby, struct policy *policy)
{
    struct policy *old = lobby->policy;
    struct tenant *tenant;

    lobby->policy = policy_hold(policy);
    tls_context_extend_roots(&lobby->worker->tls, policy->extra_roots);
    LIST_FOREACH (tenant, &lobby->tenants, link)
        reload_sandbox(lobby, tenant->sandbox);
    policy_release(old);
}

void lobby_drain(struct lobby *lobby)
{
    struct tenant *tenant;
    struct client *client;

    lobby->is_draining = true;
    LIST_FOREACH (tenant, &lobby->tenants, link) {
        tenant->sandbox->is_draining = true;
        LIST_FOREACH (client, &tenant->sandbox->clients, link)
            task_wake(&client->task);
    }
}
