#include "manager/sandboxes/lodging.h"

#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "manager/sandboxes/description.h"
#include "proxy/lodger.h"

#define NO_DESCRIPTORS                                                                         \
    "the proxy has no descriptors left for another sandbox; raise the server's limit on open " \
    "files"

struct room {
    struct arena arena;
    struct lodger_plan plan;
    size_t worker, descriptors;
    struct lodger *lodger;
    struct policy *policy; /* held */
    char policy_key[SHA256_TEXT];
    struct record news; /* for the next errand */
    LIST_ENTRY(room) link;
};

struct lodging {
    struct service *service;
    struct crew *crew;
    struct policy *policy; /* held */
    struct table by_name;
    LIST_HEAD(, room) rooms; /* newest first */
    size_t descriptors, next_worker;
    struct room *arriving; /* from its ledger to its description */
};

struct lodging *lodging_new(struct service *service, struct crew *crew)
{
    struct lodging *lodging = memory_new(sizeof(*lodging));

    *lodging = (struct lodging){
        .service = service, .crew = crew, .policy = policy_hold(service->plan->policy)};
    return lodging;
}

void lodging_set_policy(struct lodging *lodging, struct policy *policy)
{
    policy_release(lodging->policy);
    lodging->policy = policy_hold(policy);
}

static void move_in(struct worker *worker, void *context)
{
    struct room *room = context;

    room->lodger = lodger_new(worker, &room->plan, room->policy, room->news);
    room->plan.doors = (struct doors){0};
    room->plan.ledger = -1;
}

static void change_policy(struct worker *worker, void *context)
{
    struct room *room = context;

    (void)worker;
    lodger_reload(room->lodger, room->policy, room->news);
}

static void drain(struct worker *worker, void *context)
{
    (void)worker;
    lodger_drain(((struct room *)context)->lodger);
}

static void move_out(struct worker *worker, void *context)
{
    struct room *room = context;

    (void)worker;
    lodger_free(room->lodger, room->news);
}

static void free_room(struct room *room)
{
    if (!room)
        return;
    doors_close(&room->plan.doors);
    system_close(&room->plan.ledger);
    policy_release(room->policy);
    arena_free(&room->arena);
    free(room);
}

/* What the doors take is not there for traffic. */
static void recount(struct lodging *lodging)
{
    struct service *service = lodging->service;

    service->commons->sandboxes = lodging->by_name.count;
    commons_set_budget(service->commons, service->descriptors - lodging->descriptors,
                       service->plan->workers);
}

static void dismiss(struct lodging *lodging, struct room *room, enum departure departure)
{
    static const char *const details[] = {
        [DEPARTURE_REMOVED] = "it was removed",
        [DEPARTURE_ENDED] = "its workload has ended",
        [DEPARTURE_FAILED] = "its policy cannot be enforced",
        [DEPARTURE_STOPPED] = "postern stopped",
    };

    room->news = (struct record){.event = EVENT_CLOSE, .detail = details[departure]};
    crew_send(lodging->crew, room->worker, (struct errand){.run = move_out, .context = room});
    table_remove(&lodging->by_name, span_of(room->plan.identity.sandbox));
    LIST_REMOVE(room, link);
    lodging->descriptors -= room->descriptors;
    recount(lodging);
    free_room(room);
}

/* Sandboxes with the same policy share one copy of it. */
static struct policy *find_policy(struct lodging *lodging, const json_t *description,
                                  const char *key, struct error *error)
{
    struct room *other;

    LIST_FOREACH (other, &lodging->rooms, link)
        if (other->policy->base == lodging->policy && strcmp(other->policy_key, key) == 0)
            return policy_hold(other->policy);
    return description_compile(description, lodging->policy, error);
}

static void fill_in_plan(struct room *room, const json_t *description)
{
    struct arena *arena = &room->arena;
    const json_t *labels = json_object_get(description, "labels");
    char *text =
        json_object_size(labels) ? json_dumps(labels, JSON_COMPACT | JSON_ENSURE_ASCII) : NULL;
    struct buffer inert = {0};

    /* jansson leaves DEL as it is. */
    for (const char *c = text; c && *c; c++)
        buffer_format(&inert, *c == '\x7f' ? "\\u%04x" : "%c", *c);
    room->plan.identity =
        (struct identity){.sandbox = arena_text(arena, member_text(description, "name")),
                          .instance = arena_text(arena, member_text(description, "instance")),
                          .labels = text ? arena_text(arena, buffer_text(&inert)) : NULL};
    room->plan.pool = description_pool(description);
    JSON_FOREACH (domain, json_object_get(description, "search"))
        *ARENA_PUSH(arena, room->plan.search.items, room->plan.search.count) =
            span_of(arena_text(arena, json_string_value(domain)));
    buffer_free(&inert);
    free(text);
}

static bool admit(struct lodging *lodging, struct room *room, const json_t *order,
                  struct error *error)
{
    size_t most = lodging->service->descriptors / 4 * 3;

    room->descriptors = room->plan.doors.count + 1;
    if ((int64_t)room->plan.doors.count != member_number(order, "doors") ||
        lodging->descriptors + room->descriptors > most)
        return error_set(error, NO_DESCRIPTORS);
    fill_in_plan(room, json_object_get(order, "sandbox"));
    room->worker = lodging->next_worker++ % lodging->service->plan->workers;
    crew_send(lodging->crew, room->worker, (struct errand){.run = move_in, .context = room});
    if (!room->lodger)
        return error_set(
            error, "the sandbox's ledger in the state directory is damaged, or cannot be written");
    table_put(&lodging->by_name, span_of(room->plan.identity.sandbox), room);
    LIST_INSERT_HEAD(&lodging->rooms, room, link);
    lodging->descriptors += room->descriptors;
    lodging->arriving = NULL;
    recount(lodging);
    return true;
}

static bool take_order(struct lodging *lodging, const json_t *order, enum event_kind event,
                       struct error *error)
{
    const json_t *description = json_object_get(order, "sandbox");
    struct room *known = table_get(&lodging->by_name, span_of(member_text(description, "name")));
    struct room *room = event == EVENT_OPEN ? (known ? NULL : lodging->arriving) : known;
    char key[SHA256_TEXT];

    if (event == EVENT_OPEN && !lodging->arriving)
        return error_set(error, NO_DESCRIPTORS);
    if (!room)
        return error_set(error, "the proxy and its manager disagree about the sandbox");
    description_policy_key(description, key);
    struct policy *policy = find_policy(lodging, description, key, error);
    if (!policy)
        return false;
    policy_release(room->policy);
    room->policy = policy;
    memcpy(room->policy_key, key, sizeof(key));
    room->news = service_policy_record(event, policy);
    room->news.rule = member_text(order, "rule");
    room->news.detail = member_text(order, "detail");
    if (event == EVENT_OPEN)
        return admit(lodging, room, order, error);
    crew_send(lodging->crew, room->worker, (struct errand){.run = change_policy, .context = room});
    return true;
}

static void begin_arrival(struct lodging *lodging, int ledger)
{
    free_room(lodging->arriving);
    lodging->arriving = memory_new(sizeof(struct room));
    lodging->arriving->plan.ledger = ledger;
}

static bool carry_out(struct lodging *lodging, const struct message *message, int fd,
                      struct error *error)
{
    if (message->kind == PROXY_DISMISS) {
        struct room *room = table_get(&lodging->by_name, span_of(message->text));
        if (room)
            dismiss(lodging, room, message->value);
        return true;
    }
    json_t *order = members_read(fd, "the sandbox's description", error);
    bool taken = order && take_order(lodging, order, message->value, error);
    json_decref(order);
    return taken;
}

bool lodging_obey(struct lodging *lodging, const struct message *message, int fd,
                  struct error *error)
{
    struct room *arriving = lodging->arriving;

    if (message->kind == PROXY_LEDGER) {
        begin_arrival(lodging, fd);
        return true;
    }
    if (message->kind == PROXY_DOOR && arriving)
        return doors_take(&arriving->plan.doors, &arriving->arena, message, fd, error);

    /* A door whose ledger was lost is dropped, and the description is then refused. */
    bool done = message->kind == PROXY_DOOR || carry_out(lodging, message, fd, error);
    system_close(&fd);
    lodging_abandon_arrival(lodging);
    return done;
}

void lodging_abandon_arrival(struct lodging *lodging)
{
    free_room(lodging->arriving);
    lodging->arriving = NULL;
}

void lodging_drain(struct lodging *lodging)
{
    struct room *room;

    LIST_FOREACH (room, &lodging->rooms, link)
        crew_send(lodging->crew, room->worker, (struct errand){.run = drain, .context = room});
}

void lodging_free(struct lodging *lodging)
{
    for (struct room *room = LIST_FIRST(&lodging->rooms), *next; room; room = next) {
        next = LIST_NEXT(room, link);
        dismiss(lodging, room, DEPARTURE_STOPPED);
    }
    free_room(lodging->arriving);
    table_free(&lodging->by_name, NULL);
    policy_release(lodging->policy);
    free(lodging);
}
