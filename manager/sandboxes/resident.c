#include "manager/sandboxes/resident.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "base/machine.h"
#include "base/system.h"
#include "manager/sandboxes/kit.h"
#include "manager/sandboxes/site.h"
#include "manager/state.h"

enum {
    RETRY_DELAY = 2000,
    MAX_LEDGER_HEADING = 256
};

struct resident *resident_new(const struct premises *premises, json_t *description)
{
    struct resident *resident = memory_new(sizeof(*resident));

    *resident = (struct resident){.premises = premises, .description = description, .changes = -1};
    return resident;
}

const char *resident_name(const struct resident *resident)
{
    return member_text(resident->description, "name");
}

static const char *file_path(const struct resident *resident, const char *ending,
                             char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s/%s.%s", resident->premises->directory, resident_name(resident),
             ending);
    return path;
}

bool resident_save(const struct resident *resident, struct error *error)
{
    char path[PATH_MAX];

    return members_write_file(file_path(resident, "json", path), resident->description, 0600,
                              error);
}

static void close_doors(struct resident *resident)
{
    /* A child that is being started may still have the descriptor, which keeps it in the set. */
    if (resident->changes >= 0)
        epoll_ctl(resident->premises->changes, EPOLL_CTL_DEL, resident->changes, NULL);
    system_close(&resident->changes);
    doors_close(&resident->doors);
    arena_free(&resident->arena);
}

static void dismiss(struct resident *resident, enum departure departure)
{
    struct message message = {.kind = PROXY_DISMISS, .value = departure};
    struct error ignored; /* a proxy that does not answer is killed */

    snprintf(message.text, sizeof(message.text), "%s", resident_name(resident));
    if (resident->is_served)
        proxy_ask(resident->premises->proxy, &message, NULL, &ignored);
    resident->is_served = false;
}

void resident_free(struct resident *resident)
{
    close_doors(resident);
    json_decref(resident->description);
    json_decref(resident->sources);
    free(resident->trouble);
    free(resident);
}

void resident_remove(struct resident *resident, enum departure departure)
{
    char path[PATH_MAX];

    dismiss(resident, departure);
    site_clear(resident->description);
    unlink(file_path(resident, "json", path));
    unlink(file_path(resident, "ledger", path));
    resident_free(resident);
}

/* Returns false. */
static bool fail(struct resident *resident, const struct error *error)
{
    dismiss(resident, DEPARTURE_FAILED);
    close_doors(resident);
    free(resident->trouble);
    resident->trouble = strdup(error->text);
    resident->next_try = system_now() + RETRY_DELAY;
    return false;
}

static bool can_inspect(const struct premises *premises, const struct policy *policy,
                        struct error *error)
{
    return !policy->inspects || !premises->no_authority ||
           error_set(error, NO_AUTHORITY, premises->no_authority->text);
}

bool premises_accept(const struct premises *premises, struct policy *policy, json_t *warnings,
                     struct error *error)
{
    bool accepted = policy && can_inspect(premises, policy, error);

    for (size_t i = 0; accepted && policy != premises->policy && i < policy->warnings.count; i++)
        if (!list_has_text(warnings, policy->warnings.items[i].data))
            json_array_append_new(warnings, members_new_text(policy->warnings.items[i].data));
    for (size_t i = 0; accepted && policy != premises->policy && i < policy->notes.count; i++)
        say("%s", policy->notes.items[i].data);
    policy_release(policy);
    return accepted;
}

/* NULL on an error. */
static struct policy *compile(struct resident *resident, struct error *error)
{
    struct policy *policy =
        description_compile(resident->description, resident->premises->policy, error);

    if (policy && can_inspect(resident->premises, policy, error)) {
        member_set_text(resident->description, "policy_sha256", policy->sha256);
        json_decref(resident->sources);
        resident->sources = json_object();
        if (policy->base)
            kit_add_sources(resident->sources, policy);
        return policy;
    }
    policy_release(policy);
    return NULL;
}

static bool open_doors(struct resident *resident, const struct policy *policy, struct error *error)
{
    struct doors *doors = &resident->doors;

    if (!site_build(resident->description, policy, &resident->arena, doors, error))
        return false;
    site_fence_key(policy, resident->fence_key);
    if (doors->items[doors->count - 1].kind != DOOR_CHANGES)
        return true;
    resident->changes = doors->items[--doors->count].fd;
    return epoll_ctl(resident->premises->changes, EPOLL_CTL_ADD, resident->changes,
                     &(struct epoll_event){.events = EPOLLIN, .data = {.ptr = resident}}) == 0 ||
           error_system(error, "watch the sandbox's devices");
}

static bool steer(struct resident *resident, const struct policy *policy, struct error *error)
{
    char key[SHA256_TEXT];

    site_fence_key(policy, key);
    if (strcmp(key, resident->fence_key) == 0)
        return true;
    memcpy(resident->fence_key, key, sizeof(key));
    return site_raise_fence(resident->description, policy, error);
}

static bool tell_proxy(const struct resident *resident, struct news news, struct error *error)
{
    json_t *order = json_pack("{s:O, s:I}", "sandbox", resident->description, "doors",
                              (json_int_t)resident->doors.count);

    member_set_text(order, "rule", news.rule);
    member_set_text(order, "detail", news.detail);
    char *text = json_dumps(order, JSON_COMPACT);
    bool told = proxy_ask(resident->premises->proxy,
                          &(struct message){.kind = PROXY_SANDBOX, .value = news.event},
                          &(struct span){.data = text, .length = text ? strlen(text) : 0}, error);
    free(text);
    json_decref(order);
    return told;
}

/* The proxy takes a ledger without its first line for a new one, with no limit used up. */
static bool check_stored_ledger(const struct resident *resident, struct error *error)
{
    char path[PATH_MAX], start[MAX_LEDGER_HEADING];
    int ledger = open(file_path(resident, "ledger", path), O_RDONLY | O_CLOEXEC);
    ssize_t length = ledger < 0 ? -1 : read(ledger, start, sizeof(start));
    bool is_valid = length < 0 ? error_system(error, "read %s", path)
                               : memchr(start, '\n', (size_t)length) ||
                                     error_set(error, "%s is empty or damaged", path);

    system_close(&ledger);
    return is_valid;
}

static bool hand_over(const struct resident *resident, struct error *error)
{
    int channel = resident->premises->proxy->channel;
    char path[PATH_MAX];
    /* It is never made here: an empty one would give old addresses to new names. */
    int ledger = open(file_path(resident, "ledger", path), O_RDWR | O_CLOEXEC);
    bool sent = (ledger >= 0 || error_system(error, "open %s", path)) &&
                (channel_send(channel, &(struct message){.kind = PROXY_LEDGER}, ledger) ||
                 error_system(error, "reach the proxy")) &&
                doors_send(&resident->doors, channel, PROXY_DOOR, error);

    system_close(&ledger);
    return sent;
}

/*
 * Before the fence goes up, so that a full disk is found while the workload still has its network.
 */
static bool start_files(const struct resident *resident, struct error *error)
{
    char path[PATH_MAX];

    return (system_replace_file(file_path(resident, "ledger", path), span_of(""), 0600, false) ||
            error_system(error, "write %s", path)) &&
           resident_save(resident, error);
}

bool resident_serve(struct resident *resident, const char *detail, struct error *error)
{
    bool is_new = !json_object_get(resident->description, "cookie");
    struct policy *policy = compile(resident, error);

    resident->is_served =
        policy && (is_new ? start_files : check_stored_ledger)(resident, error) &&
        (resident->doors.count ? steer : open_doors)(resident, policy, error) &&
        (!is_new || resident_save(resident, error)) && hand_over(resident, error) &&
        tell_proxy(resident, (struct news){.event = EVENT_OPEN, .detail = detail}, error);
    policy_release(policy);
    if (!resident->is_served)
        return fail(resident, error);
    free(resident->trouble);
    resident->trouble = NULL;
    return true;
}

/* The proxy first: it is what enforces the policy, and the fence only steers traffic there. */
bool resident_update(struct resident *resident, struct news news, struct error *error)
{
    if (!resident->is_served)
        return true;
    struct policy *policy = compile(resident, error);
    bool updated = policy && tell_proxy(resident, news, error) && steer(resident, policy, error);

    policy_release(policy);
    return updated || fail(resident, error);
}

bool resident_refence(struct resident *resident, struct error *error)
{
    machine_rewatch(resident->changes);

    struct policy *policy = compile(resident, error);
    bool raised = policy && site_raise_fence(resident->description, policy, error);
    policy_release(policy);
    return raised || fail(resident, error);
}
