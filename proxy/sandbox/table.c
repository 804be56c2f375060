#include "proxy/sandbox/table.h"

#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "proxy/sandbox/message.h"
#include "proxy/sandbox/named.h"

#define NO_DESCRIPTORS                                                                         \
    "the proxy has no descriptors left for another sandbox; raise the server's limit on open " \
    "files"

struct sandbox_slot {
    struct arena arena;
    struct named_sandbox_plan plan;
    size_t worker, descriptors;
    struct named_sandbox *named;
    struct policy *policy; /* held */
    char policy_key[SHA256_TEXT];
    struct record change; /* for the next call */
    LIST_ENTRY(sandbox_slot) link;
};

struct sandbox_table {
    struct proxy_state *proxy;
    struct worker_pool *pool;
    struct policy *policy; /* held */
    struct table by_name;
    LIST_HEAD(, sandbox_slot) slots; /* newest first */
    size_t descriptors, next_worker;
    struct sandbox_slot *arriving; /* from its state file to its spec */
};

struct sandbox_table *sandbox_table_new(struct proxy_state *proxy, struct worker_pool *pool)
{
    struct sandbox_table *table = memory_new(sizeof(*table));

    *table = (struct sandbox_table){
        .proxy = proxy, .pool = pool, .policy = policy_ref(proxy->plan->policy)};
    return table;
}

void sandbox_table_set_policy(struct sandbox_table *table, struct policy *policy)
{
    policy_unref(table->policy);
    table->policy = policy_ref(policy);
}

static void add_sandbox(struct worker *worker, void *context)
{
    struct sandbox_slot *slot = context;

    slot->named = named_sandbox_new(worker, &slot->plan, slot->policy, slot->change);
    slot->plan.sandbox_fds = (struct sandbox_fds){0};
    slot->plan.state_file = -1;
}

static void change_policy(struct worker *worker, void *context)
{
    struct sandbox_slot *slot = context;

    (void)worker;
    named_sandbox_reload(slot->named, slot->policy, slot->change);
}

static void drain(struct worker *worker, void *context)
{
    (void)worker;
    named_sandbox_drain(((struct sandbox_slot *)context)->named);
}

static void remove_sandbox(struct worker *worker, void *context)
{
    struct sandbox_slot *slot = context;

    (void)worker;
    named_sandbox_free(slot->named, slot->change);
}

static void free_slot(struct sandbox_slot *slot)
{
    if (!slot)
        return;
    sandbox_fds_close(&slot->plan.sandbox_fds);
    system_close(&slot->plan.state_file);
    policy_unref(slot->policy);
    arena_free(&slot->arena);
    free(slot);
}

/* What the sandbox fds take is not there for traffic. */
static void recount(struct sandbox_table *table)
{
    struct proxy_state *proxy = table->proxy;

    proxy->shared->sandboxes = table->by_name.count;
    proxy_shared_set_fd_budget(proxy->shared, proxy->descriptors - table->descriptors,
                               proxy->plan->workers);
}

static void dismiss(struct sandbox_table *table, struct sandbox_slot *slot,
                    enum close_reason close_reason)
{
    static const char *const details[] = {
        [CLOSE_REMOVED] = "it was removed",
        [CLOSE_ENDED] = "its workload has ended",
        [CLOSE_FAILED] = "its policy cannot be enforced",
        [CLOSE_STOPPED] = "postern stopped",
    };

    slot->change = (struct record){.event = EVENT_CLOSE, .detail = details[close_reason]};
    worker_pool_call(table->pool, slot->worker,
                     (struct worker_call){.run = remove_sandbox, .context = slot});
    table_remove(&table->by_name, span_of(slot->plan.identity.sandbox));
    LIST_REMOVE(slot, link);
    table->descriptors -= slot->descriptors;
    recount(table);
    free_slot(slot);
}

/* Sandboxes with the same policy share one copy of it. */
static struct policy *find_policy(struct sandbox_table *table,
                                  const struct sandbox_message *message, struct error *error)
{
    struct sandbox_slot *other;

    LIST_FOREACH (other, &table->slots, link)
        if (other->policy->base == table->policy &&
            strcmp(other->policy_key, message->policy_key) == 0)
            return policy_ref(other->policy);
    return policy_load_for_sandbox(table->policy, &message->sources, error);
}

static void fill_in_plan(struct sandbox_slot *slot, const struct sandbox_message *message)
{
    struct arena *arena = &slot->arena;
    const struct identity *identity = &message->identity;

    slot->plan.identity =
        (struct identity){.sandbox = arena_text(arena, identity->sandbox),
                          .instance = arena_text(arena, identity->instance),
                          .labels = identity->labels ? arena_text(arena, identity->labels) : NULL};
    slot->plan.pool = message->pool;
    for (size_t i = 0; i < message->search.count; i++)
        *ARENA_PUSH(arena, slot->plan.search.items, slot->plan.search.count) =
            span_of(arena_span(arena, message->search.items[i]));
}

static bool admit(struct sandbox_table *table, struct sandbox_slot *slot,
                  const struct sandbox_message *message, struct error *error)
{
    size_t most = table->proxy->descriptors / 4 * 3;

    slot->descriptors = slot->plan.sandbox_fds.count + 1;
    if (slot->plan.sandbox_fds.count != message->fd_count ||
        table->descriptors + slot->descriptors > most)
        return error_set(error, NO_DESCRIPTORS);
    fill_in_plan(slot, message);
    slot->worker = table->next_worker++ % table->proxy->plan->workers;
    worker_pool_call(table->pool, slot->worker,
                     (struct worker_call){.run = add_sandbox, .context = slot});
    if (!slot->named)
        return error_set(
            error, "the sandbox's ledger in the state directory is damaged, or cannot be written");
    table_put(&table->by_name, span_of(slot->plan.identity.sandbox), slot);
    LIST_INSERT_HEAD(&table->slots, slot, link);
    table->descriptors += slot->descriptors;
    table->arriving = NULL;
    recount(table);
    return true;
}

static bool apply_message(struct sandbox_table *table, const struct sandbox_message *message,
                          enum event_kind event, struct error *error)
{
    struct sandbox_slot *known = table_get(&table->by_name, span_of(message->identity.sandbox));
    struct sandbox_slot *slot = event == EVENT_OPEN ? (known ? NULL : table->arriving) : known;

    if (event == EVENT_OPEN && !table->arriving)
        return error_set(error, NO_DESCRIPTORS);
    if (!slot)
        return error_set(error, "the proxy and its manager disagree about the sandbox");
    struct policy *policy = find_policy(table, message, error);
    if (!policy)
        return false;
    policy_unref(slot->policy);
    slot->policy = policy;
    memcpy(slot->policy_key, message->policy_key, SHA256_TEXT);
    slot->change = proxy_policy_record(event, policy);
    slot->change.rule = message->rule;
    slot->change.detail = message->detail;
    if (event == EVENT_OPEN)
        return admit(table, slot, message, error);
    worker_pool_call(table->pool, slot->worker,
                     (struct worker_call){.run = change_policy, .context = slot});
    return true;
}

static bool read_message(struct sandbox_table *table, int fd, enum event_kind event,
                         struct error *error)
{
    struct buffer bytes = {0};
    struct arena arena = {0};
    struct snapshot snapshot = {0};
    struct sandbox_message message;
    bool applied = system_read(fd, SIZE_MAX, &bytes) &&
                           sandbox_message_decode(buffer_span(&bytes), &message, &snapshot, &arena)
                       ? apply_message(table, &message, event, error)
                       : error_set(error, "the proxy cannot read the manager's message");

    buffer_free(&bytes);
    buffer_free(&snapshot.files);
    arena_free(&arena);
    return applied;
}

static void begin_arrival(struct sandbox_table *table, int state_file)
{
    free_slot(table->arriving);
    table->arriving = memory_new(sizeof(struct sandbox_slot));
    table->arriving->plan.state_file = state_file;
}

static bool carry_out(struct sandbox_table *table, const struct ipc_message *message, int fd,
                      struct error *error)
{
    if (message->kind == PROXY_REMOVE_SANDBOX) {
        struct sandbox_slot *slot = table_get(&table->by_name, span_of(message->text));
        if (slot)
            dismiss(table, slot, message->value);
        return true;
    }
    return read_message(table, fd, message->value, error);
}

bool sandbox_table_handle_message(struct sandbox_table *table, const struct ipc_message *message,
                                  int fd, struct error *error)
{
    struct sandbox_slot *arriving = table->arriving;

    if (message->kind == PROXY_STATE_FILE) {
        begin_arrival(table, fd);
        return true;
    }
    if (message->kind == PROXY_SANDBOX_FD && arriving)
        return sandbox_fds_take(&arriving->plan.sandbox_fds, &arriving->arena, message, fd, error);

    /* A sandbox fd whose state file was lost is dropped, and the spec is then refused. */
    bool done = message->kind == PROXY_SANDBOX_FD || carry_out(table, message, fd, error);
    system_close(&fd);
    sandbox_table_drop_pending(table);
    return done;
}

void sandbox_table_drop_pending(struct sandbox_table *table)
{
    free_slot(table->arriving);
    table->arriving = NULL;
}

void sandbox_table_drain(struct sandbox_table *table)
{
    struct sandbox_slot *slot;

    LIST_FOREACH (slot, &table->slots, link)
        worker_pool_call(table->pool, slot->worker,
                         (struct worker_call){.run = drain, .context = slot});
}

void sandbox_table_free(struct sandbox_table *table)
{
    for (struct sandbox_slot *slot = LIST_FIRST(&table->slots), *next; slot; slot = next) {
        next = LIST_NEXT(slot, link);
        dismiss(table, slot, CLOSE_STOPPED);
    }
    free_slot(table->arriving);
    table_free(&table->by_name, NULL);
    policy_unref(table->policy);
    free(table);
}
