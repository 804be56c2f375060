#include "manager/sandboxes/set.h"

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
#include "manager/sandboxes/network.h"
#include "netns/namespace.h"

enum {
    ROUND_INTERVAL = 500,
    CHANGES_PER_TURN = 16,
    MAX_BOOT_ID = 64
};

bool sandbox_set_init(struct sandbox_set *set, const char *state, struct sandbox_context context,
                      struct error *error)
{
    *set = (struct sandbox_set){.context = context, .lock = -1};
    TAILQ_INIT(&set->sandboxes);
    if (state) {
        set->state = arena_text(&set->arena, state);
        set->context.directory = arena_format(&set->arena, "%s/sandboxes", state);
    }
    set->context.changes = epoll_create1(EPOLL_CLOEXEC);
    return set->context.changes >= 0 || error_system(error, "make an epoll set");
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
static void share_files(json_t *spec, const struct managed_sandbox *other)
{
    if (other && json_equal(json_object_get(spec, "files"), json_object_get(other->spec, "files")))
        json_copy_member(spec, other->spec, "files");
}

static struct managed_sandbox *enrol(struct sandbox_set *set, json_t *spec)
{
    struct managed_sandbox *sandbox = managed_sandbox_new(&set->context, spec);

    share_files(spec, TAILQ_LAST(&set->sandboxes, managed_sandbox_list));
    table_put(&set->by_name, span_of(managed_sandbox_name(sandbox)), sandbox);
    TAILQ_INSERT_TAIL(&set->sandboxes, sandbox, link);
    return sandbox;
}

void sandbox_set_remove(struct sandbox_set *set, struct managed_sandbox *sandbox,
                        enum close_reason close_reason)
{
    table_remove(&set->by_name, span_of(managed_sandbox_name(sandbox)));
    TAILQ_REMOVE(&set->sandboxes, sandbox, link);
    managed_sandbox_remove(sandbox, close_reason);
}

/* Returns the sandbox; or NULL, having removed it, if its workload has ended. */
static struct managed_sandbox *if_there(struct sandbox_set *set, struct managed_sandbox *sandbox)
{
    if (!sandbox || sandbox_net_is_alive(sandbox->spec))
        return sandbox;
    sandbox_set_remove(set, sandbox, CLOSE_ENDED);
    return NULL;
}

struct managed_sandbox *sandbox_set_find(struct sandbox_set *set, const char *name)
{
    return if_there(set, table_get(&set->by_name, span_of(name)));
}

struct managed_sandbox *sandbox_set_find_namespace(struct sandbox_set *set, uint64_t number)
{
    struct managed_sandbox *sandbox;

    TAILQ_FOREACH (sandbox, &set->sandboxes, link)
        if ((uint64_t)json_get_integer(sandbox->spec, "inode") == number)
            break;
    return if_there(set, sandbox);
}

struct managed_sandbox *sandbox_set_add(struct sandbox_set *set, json_t *spec, struct error *error)
{
    struct managed_sandbox *sandbox = enrol(set, spec);

    json_set_integer(spec, "version", SANDBOX_SPEC_VERSION);
    json_object_set_new(spec, "boot", read_boot_id());
    if (managed_sandbox_serve(sandbox, json_get_string(spec, "kind"), error))
        return sandbox;
    sandbox_set_remove(set, sandbox, CLOSE_FAILED);
    return NULL;
}

static void report_closed(const struct managed_sandbox *sandbox, const struct error *error)
{
    log_stderr("the sandbox %s is closed: %s", managed_sandbox_name(sandbox), error->text);
}

static void try_serving(struct sandbox_set *set, struct managed_sandbox *sandbox)
{
    bool was_closed = sandbox->last_error != NULL;
    struct error error = {0};

    if (managed_sandbox_serve(sandbox, "resumed", &error))
        return;
    if (error.code == ESTALE) {
        sandbox_net_forget_path(sandbox->spec);
        sandbox_set_remove(set, sandbox, CLOSE_ENDED);
    } else if (!was_closed) {
        report_closed(sandbox, &error);
    }
}

/* If its files have an error, it keeps what they had before. */
static bool reread(struct managed_sandbox *sandbox, json_t *warnings, struct error *error)
{
    const struct sandbox_context *context = sandbox->context;
    json_t *next = json_copy(sandbox->spec);
    bool accepted = sandbox_context_check_policy(
        context, sandbox_spec_reread(next, context->policy, error), warnings, error);
    bool has_changed =
        accepted && json_object_get(next, "files") &&
        !json_equal(json_object_get(next, "files"), json_object_get(sandbox->spec, "files"));
    struct error problem;

    if (has_changed) {
        json_copy_member(sandbox->spec, next, "files");
        share_files(sandbox->spec, TAILQ_PREV(sandbox, managed_sandbox_list, link));
    }
    json_decref(next);
    if (has_changed && !managed_sandbox_save(sandbox, &problem))
        log_stderr("%s", problem.text);
    if (!accepted)
        error_append(error, " (the sandbox %s keeps its old policy)",
                     managed_sandbox_name(sandbox));
    return accepted;
}

static void add_boot_deadlines(const struct managed_sandbox *sandbox)
{
    bool has_changed = false;
    struct error error;

    JSON_FOREACH (grant, json_object_get(sandbox->spec, "grants"))
        has_changed |= grant_add_boot_deadline(grant);
    if (has_changed && !managed_sandbox_save(sandbox, &error))
        log_stderr("warning: %s", error.text);
}

static void restore(struct sandbox_set *set, struct span file_name, const json_t *boot)
{
    struct buffer path = {0};
    struct error error;

    buffer_format(&path, "%s/%.*s.json", set->context.directory, SPAN_ARGS(file_name));
    json_t *spec = json_read_object_file(buffer_text(&path), &error);
    if (!spec || !sandbox_spec_check_stored(spec, file_name, &error)) {
        log_stderr("warning: the sandbox in %s stays closed: %s", buffer_text(&path), error.text);
        json_decref(spec);
    } else {
        /* After a reboot, the same numbers mean other namespaces. */
        if (!json_equal(json_object_get(spec, "boot"), boot))
            sandbox_net_forget_path(spec);
        struct managed_sandbox *sandbox = if_there(set, enrol(set, spec));
        if (sandbox)
            add_boot_deadlines(sandbox);
        if (sandbox && !reread(sandbox, NULL, &error))
            log_stderr("warning: %s", error.text);
    }
    buffer_free(&path);
}

static void restore_all(struct sandbox_set *set)
{
    struct dirent **entries = NULL;
    int count = scandir(set->context.directory, &entries, NULL, alphasort);
    json_t *boot = read_boot_id();

    for (int i = 0; i < count; i++) {
        struct span name = span_of(entries[i]->d_name);
        if (span_ends(name, ".json"))
            restore(set, span_first(name, name.length - strlen(".json")), boot);
        free(entries[i]);
    }
    free(entries);
    json_decref(boot);
    sandbox_set_poll(set, true);
}

bool sandbox_set_lock(struct sandbox_set *set, struct error *error)
{
    const char *directory = set->context.directory;

    if (set->lock >= 0)
        return true;
    if (!namespace_own_cookie())
        return error_set(error,
                         "named sandboxes need Linux 5.14, which tells namespaces apart for good");
    if (!directory)
        return error_set(error, "sandboxes need a state directory: %s", set->context.no_ca->text);
    if (!system_make_directories(directory, 0700) ||
        (set->lock = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return error_system(error, "keep sandboxes in %s", directory);
    if (flock(set->lock, LOCK_EX | LOCK_NB) != 0) {
        system_close(&set->lock);
        return error_set(error,
                         "another postern serve has the sandboxes in %s; give each its own --state",
                         directory);
    }
    system_raise_fd_limit();
    restore_all(set);
    return true;
}

void sandbox_set_restore(struct sandbox_set *set)
{
    struct error error;

    if (set->state && access(set->context.directory, F_OK) == 0 && !sandbox_set_lock(set, &error))
        log_stderr("warning: %s", error.text);
}

void sandbox_set_close(struct sandbox_set *set)
{
    for (struct managed_sandbox *sandbox = TAILQ_FIRST(&set->sandboxes), *next; sandbox;
         sandbox = next) {
        next = TAILQ_NEXT(sandbox, link);
        managed_sandbox_free(sandbox);
    }
    table_free(&set->by_name, NULL);
    system_close(&set->lock);
    system_close(&set->context.changes);
    arena_free(&set->arena);
    *set = (struct sandbox_set){.context.changes = -1, .lock = -1};
}

static void end_grants(struct sandbox_set *set, struct managed_sandbox *sandbox)
{
    json_t *grants = json_object_get(sandbox->spec, "grants");
    struct error error;

    for (size_t i = json_array_size(grants); i--;) {
        json_t *grant = json_array_get(grants, i);
        int64_t left = grant_time_left(grant);
        if (left > 0) {
            if (left < sandbox_set_next_timeout(set))
                set->next_round = system_now() + left;
            continue;
        }
        /* Removed first, so that the proxy does not judge by a later reading of the clock. */
        json_incref(grant);
        json_array_remove(grants, i);
        struct change_event change = {.event = EVENT_EXPIRE,
                                      .rule = json_get_string(grant, "rule")};
        if (!managed_sandbox_update(sandbox, change, &error))
            report_closed(sandbox, &error);
        json_decref(grant);
        managed_sandbox_save(sandbox, &error); /* if it stays in the file, it stays expired */
    }
}

static void follow_changes(struct sandbox_set *set)
{
    struct epoll_event events[CHANGES_PER_TURN];
    int count = epoll_wait(set->context.changes, events, CHANGES_PER_TURN, 0);
    struct error error;

    for (int i = 0; i < count; i++) {
        struct managed_sandbox *sandbox = if_there(set, events[i].data.ptr);
        if (sandbox && !managed_sandbox_update_fence(sandbox, &error) && if_there(set, sandbox))
            report_closed(sandbox, &error);
    }
}

int sandbox_set_next_timeout(const struct sandbox_set *set)
{
    int64_t left = set->next_round - system_now();

    return left > 0 ? (int)left : 0;
}

void sandbox_set_poll(struct sandbox_set *set, bool now)
{
    follow_changes(set);
    if (!now && sandbox_set_next_timeout(set))
        return;
    set->next_round = system_now() + ROUND_INTERVAL;
    for (struct managed_sandbox *sandbox = TAILQ_FIRST(&set->sandboxes), *next; sandbox;
         sandbox = next) {
        next = TAILQ_NEXT(sandbox, link);
        if (!if_there(set, sandbox))
            continue;
        if (sandbox->is_served)
            end_grants(set, sandbox);
        else if (set->context.proxy->channel >= 0 && system_now() >= sandbox->next_try)
            try_serving(set, sandbox);
    }
}

void sandbox_set_proxy_lost(struct sandbox_set *set)
{
    struct managed_sandbox *sandbox;

    TAILQ_FOREACH (sandbox, &set->sandboxes, link)
        sandbox->is_served = false;
    set->next_round = 0;
}

bool sandbox_set_reload(struct sandbox_set *set, struct policy *policy, json_t *warnings,
                        struct error *error)
{
    struct managed_sandbox *sandbox;
    bool all = true;

    set->context.policy = policy;
    TAILQ_FOREACH (sandbox, &set->sandboxes, link) {
        struct error problem;
        bool is_read = reread(sandbox, warnings, &problem);
        /* Even an old policy must come under the server's new denials. */
        bool is_updated =
            managed_sandbox_update(sandbox, (struct change_event){.event = EVENT_RELOAD},
                                   &problem) ||
            error_append(&problem, " (the sandbox %s is closed)", managed_sandbox_name(sandbox));
        sandbox->next_try = 0;
        if (is_read && is_updated)
            continue;
        log_stderr("%s", problem.text);
        if (all)
            *error = problem;
        all = false;
    }
    sandbox_set_poll(set, true);
    return all;
}
