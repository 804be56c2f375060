#include "manager/sandboxes/registry.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/system.h"
#include "manager/sandboxes/grant.h"
#include "manager/sandboxes/site.h"
#include "netns/namespace.h"

enum {
    ROUND_INTERVAL = 500,
    CHANGES_PER_TURN = 16,
    MAX_BOOT_ID = 64
};

bool registry_init(struct registry *registry, const char *state, struct premises premises,
                   struct error *error)
{
    *registry = (struct registry){.premises = premises, .lock = -1};
    TAILQ_INIT(&registry->residents);
    if (state) {
        registry->state = arena_text(&registry->arena, state);
        registry->premises.directory = arena_format(&registry->arena, "%s/sandboxes", state);
    }
    registry->premises.changes = epoll_create1(EPOLL_CLOEXEC);
    return registry->premises.changes >= 0 || error_system(error, "make an epoll set");
}

static json_t *read_boot_id(void)
{
    struct buffer text = {0};

    system_read_file("/proc/sys/kernel/random/boot_id", MAX_BOOT_ID, &text);
    json_t *id = json_stringn(buffer_span(&text).data, span_find(buffer_span(&text), "\n"));
    buffer_free(&text);
    return id;
}

/* Sandboxes with the same policy file are mostly made one after another, and share its text. */
static void share_files(json_t *description, const struct resident *other)
{
    if (other && json_equal(json_object_get(description, "files"),
                            json_object_get(other->description, "files")))
        member_copy(description, other->description, "files");
}

static struct resident *enrol(struct registry *registry, json_t *description)
{
    struct resident *resident = resident_new(&registry->premises, description);

    share_files(description, TAILQ_LAST(&registry->residents, resident_list));
    table_put(&registry->by_name, span_of(resident_name(resident)), resident);
    TAILQ_INSERT_TAIL(&registry->residents, resident, link);
    return resident;
}

void registry_remove(struct registry *registry, struct resident *resident, enum departure departure)
{
    table_remove(&registry->by_name, span_of(resident_name(resident)));
    TAILQ_REMOVE(&registry->residents, resident, link);
    resident_remove(resident, departure);
}

/* Returns the resident; or NULL, having removed it, if its workload has ended. */
static struct resident *if_there(struct registry *registry, struct resident *resident)
{
    if (!resident || site_is_there(resident->description))
        return resident;
    registry_remove(registry, resident, DEPARTURE_ENDED);
    return NULL;
}

struct resident *registry_find(struct registry *registry, const char *name)
{
    return if_there(registry, table_get(&registry->by_name, span_of(name)));
}

struct resident *registry_find_namespace(struct registry *registry, uint64_t number)
{
    struct resident *resident;

    TAILQ_FOREACH (resident, &registry->residents, link)
        if ((uint64_t)member_number(resident->description, "inode") == number)
            break;
    return if_there(registry, resident);
}

struct resident *registry_add(struct registry *registry, json_t *description, struct error *error)
{
    struct resident *resident = enrol(registry, description);

    member_set_number(description, "version", DESCRIPTION_VERSION);
    json_object_set_new(description, "boot", read_boot_id());
    if (resident_serve(resident, member_text(description, "kind"), error))
        return resident;
    registry_remove(registry, resident, DEPARTURE_FAILED);
    return NULL;
}

static void report_closed(const struct resident *resident, const struct error *error)
{
    say("the sandbox %s is closed: %s", resident_name(resident), error->text);
}

static void try_serving(struct registry *registry, struct resident *resident)
{
    bool was_closed = resident->trouble != NULL;
    struct error error = {0};

    if (resident_serve(resident, "resumed", &error))
        return;
    if (error.code == ESTALE) {
        site_disown(resident->description);
        registry_remove(registry, resident, DEPARTURE_ENDED);
    } else if (!was_closed) {
        report_closed(resident, &error);
    }
}

/* If its files have an error, it keeps what they had before. */
static bool reread(struct resident *resident, json_t *warnings, struct error *error)
{
    const struct premises *premises = resident->premises;
    json_t *next = json_copy(resident->description);
    bool accepted = premises_accept(premises, description_reread(next, premises->policy, error),
                                    warnings, error);
    bool has_changed = accepted && json_object_get(next, "files") &&
                       !json_equal(json_object_get(next, "files"),
                                   json_object_get(resident->description, "files"));
    struct error problem;

    if (has_changed) {
        member_copy(resident->description, next, "files");
        share_files(resident->description, TAILQ_PREV(resident, resident_list, link));
    }
    json_decref(next);
    if (has_changed && !resident_save(resident, &problem))
        say("%s", problem.text);
    if (!accepted)
        error_append(error, " (the sandbox %s keeps its old policy)", resident_name(resident));
    return accepted;
}

static void add_boot_deadlines(const struct resident *resident)
{
    bool has_changed = false;
    struct error error;

    JSON_FOREACH (grant, json_object_get(resident->description, "grants"))
        has_changed |= grant_add_boot_deadline(grant);
    if (has_changed && !resident_save(resident, &error))
        say("warning: %s", error.text);
}

static void restore(struct registry *registry, struct span file_name, const json_t *boot)
{
    struct buffer path = {0};
    struct error error;

    buffer_format(&path, "%s/%.*s.json", registry->premises.directory, SPAN_ARGS(file_name));
    json_t *description = members_read_file(buffer_text(&path), &error);
    if (!description || !description_check_stored(description, file_name, &error)) {
        say("warning: the sandbox in %s stays closed: %s", buffer_text(&path), error.text);
        json_decref(description);
    } else {
        /* After a reboot, the same numbers mean other namespaces. */
        if (!json_equal(json_object_get(description, "boot"), boot))
            site_disown(description);
        struct resident *resident = if_there(registry, enrol(registry, description));
        if (resident)
            add_boot_deadlines(resident);
        if (resident && !reread(resident, NULL, &error))
            say("warning: %s", error.text);
    }
    buffer_free(&path);
}

static void restore_all(struct registry *registry)
{
    struct dirent **entries = NULL;
    int count = scandir(registry->premises.directory, &entries, NULL, alphasort);
    json_t *boot = read_boot_id();

    for (int i = 0; i < count; i++) {
        struct span name = span_of(entries[i]->d_name);
        if (span_ends(name, ".json"))
            restore(registry, span_first(name, name.length - strlen(".json")), boot);
        free(entries[i]);
    }
    free(entries);
    json_decref(boot);
    registry_tend(registry, true);
}

bool registry_claim(struct registry *registry, struct error *error)
{
    const char *directory = registry->premises.directory;

    if (registry->lock >= 0)
        return true;
    if (!namespace_own_cookie())
        return error_set(error,
                         "named sandboxes need Linux 5.14, which tells namespaces apart for good");
    if (!directory)
        return error_set(error, "sandboxes need a state directory: %s",
                         registry->premises.no_authority->text);
    if (!system_make_directories(directory, 0700) ||
        (registry->lock = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return error_system(error, "keep sandboxes in %s", directory);
    if (flock(registry->lock, LOCK_EX | LOCK_NB) != 0) {
        system_close(&registry->lock);
        return error_set(error,
                         "another postern serve has the sandboxes in %s; give each its own --state",
                         directory);
    }
    system_claim_descriptors();
    restore_all(registry);
    return true;
}

void registry_restore(struct registry *registry)
{
    struct error error;

    if (registry->state && access(registry->premises.directory, F_OK) == 0 &&
        !registry_claim(registry, &error))
        say("warning: %s", error.text);
}

void registry_close(struct registry *registry)
{
    for (struct resident *resident = TAILQ_FIRST(&registry->residents), *next; resident;
         resident = next) {
        next = TAILQ_NEXT(resident, link);
        resident_free(resident);
    }
    table_free(&registry->by_name, NULL);
    system_close(&registry->lock);
    system_close(&registry->premises.changes);
    arena_free(&registry->arena);
    *registry = (struct registry){.premises.changes = -1, .lock = -1};
}

static void end_grants(struct registry *registry, struct resident *resident)
{
    json_t *grants = json_object_get(resident->description, "grants");
    struct error error;

    for (size_t i = json_array_size(grants); i--;) {
        json_t *grant = json_array_get(grants, i);
        int64_t left = grant_time_left(grant);
        if (left > 0) {
            if (left < registry_patience(registry))
                registry->next_round = system_now() + left;
            continue;
        }
        /* Removed first, so that the proxy does not judge by a later reading of the clock. */
        json_incref(grant);
        json_array_remove(grants, i);
        struct news news = {.event = EVENT_EXPIRE, .rule = member_text(grant, "rule")};
        if (!resident_update(resident, news, &error))
            report_closed(resident, &error);
        json_decref(grant);
        resident_save(resident, &error); /* if it stays in the file, it stays expired */
    }
}

static void follow_changes(struct registry *registry)
{
    struct epoll_event events[CHANGES_PER_TURN];
    int count = epoll_wait(registry->premises.changes, events, CHANGES_PER_TURN, 0);
    struct error error;

    for (int i = 0; i < count; i++) {
        struct resident *resident = if_there(registry, events[i].data.ptr);
        if (resident && !resident_refence(resident, &error) && if_there(registry, resident))
            report_closed(resident, &error);
    }
}

int registry_patience(const struct registry *registry)
{
    int64_t left = registry->next_round - system_now();

    return left > 0 ? (int)left : 0;
}

void registry_tend(struct registry *registry, bool now)
{
    follow_changes(registry);
    if (!now && registry_patience(registry))
        return;
    registry->next_round = system_now() + ROUND_INTERVAL;
    for (struct resident *resident = TAILQ_FIRST(&registry->residents), *next; resident;
         resident = next) {
        next = TAILQ_NEXT(resident, link);
        if (!if_there(registry, resident))
            continue;
        if (resident->is_served)
            end_grants(registry, resident);
        else if (registry->premises.proxy->channel >= 0 && system_now() >= resident->next_try)
            try_serving(registry, resident);
    }
}

void registry_lose_proxy(struct registry *registry)
{
    struct resident *resident;

    TAILQ_FOREACH (resident, &registry->residents, link)
        resident->is_served = false;
    registry->next_round = 0;
}

bool registry_reload(struct registry *registry, struct policy *policy, json_t *warnings,
                     struct error *error)
{
    struct resident *resident;
    bool all = true;

    registry->premises.policy = policy;
    TAILQ_FOREACH (resident, &registry->residents, link) {
        struct error problem;
        bool is_read = reread(resident, warnings, &problem);
        /* Even an old policy must come under the server's new denials. */
        bool is_updated =
            resident_update(resident, (struct news){.event = EVENT_RELOAD}, &problem) ||
            error_append(&problem, " (the sandbox %s is closed)", resident_name(resident));
        resident->next_try = 0;
        if (is_read && is_updated)
            continue;
        say("%s", problem.text);
        if (all)
            *error = problem;
        all = false;
    }
    registry_tend(registry, true);
    return all;
}
