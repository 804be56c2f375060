#include "manager/sandboxes/requests.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/quantity.h"
#include "base/spelling.h"
#include "base/system.h"
#include "manager/naming.h"
#include "manager/sandboxes/grant.h"
#include "manager/sandboxes/site.h"
#include "netns/namespace.h"
#include "netns/workload.h"

enum {
    MAX_GRANTS = 256,
    MAX_INBOUND = 256
};

struct call {
    struct registry *registry;
    struct kit *kit;
    json_t *request, *answer;
    struct error *error;
};

static struct resident *find_named(const struct call *call)
{
    const char *name = member_text(call->request, "name");
    struct resident *resident = name ? registry_find(call->registry, name) : NULL;

    if (!name)
        error_set(call->error, "the request needs \"name\"");
    else if (!resident)
        error_set(call->error,
                  "there is no sandbox \"%s\"; postern sandbox list shows those that there are",
                  name);
    return resident;
}

static json_t *summarize(const struct resident *resident)
{
    static const char *const shown[] = {"name",       "instance",   "kind",         "netns",
                                        "pid",        "created_ms", "labels",       "inbound",
                                        "links_down", "policy",     "policy_sha256"};
    json_t *summary = json_object();

    for (size_t i = 0; i < COUNT(shown); i++)
        member_copy(summary, resident->description, shown[i]);
    const json_t *grants = json_object_get(resident->description, "grants");
    json_t *shown_grants = grants ? member_list(summary, "grants") : NULL;
    JSON_FOREACH (grant, grants)
        json_array_append_new(shown_grants, grant_summarize(grant));
    member_set_text(summary, "state", resident->is_served ? "open" : "closed");
    member_set_text(summary, "trouble", resident->trouble);
    return summary;
}

static bool answer_with(const struct call *call, const struct resident *resident)
{
    return resident && json_object_set_new(call->answer, "sandbox", summarize(resident)) == 0;
}

/* NULL on an error. */
static json_t *begin_description(const struct call *call, const char *kind)
{
    const struct premises *premises = &call->registry->premises;
    const char *name = member_text(call->request, "name");
    char instance[INSTANCE_TEXT], pool[ADDRESS_TEXT];

    if (!span_is_name(span_of(name))) {
        error_set(call->error,
                  "a sandbox's name has " NAME_RULE ", and begins with a letter or a digit");
        return NULL;
    }
    if (registry_find(call->registry, name) || policy_guest_named(premises->policy, name)) {
        error_set(call->error, "the name \"%s\" is in use; choose another", name);
        return NULL;
    }
    json_t *description = json_pack(
        "{s:s, s:s, s:s, s:I, s:o}", "name", name, "instance", record_new_instance(instance),
        "kind", kind, "created_ms", (json_int_t)system_date(), "pool",
        json_sprintf("%s/%u", address_format(&premises->policy->pool.first, pool),
                     premises->policy->pool.bits));
    member_copy(description, call->request, "labels");
    member_copy(description, call->request, "policy");
    if (premises_accept(premises, description_reread(description, premises->policy, call->error),
                        member_list(call->answer, "warnings"), call->error))
        return description;
    json_decref(description);
    return NULL;
}

/* A runtime copies the host's search domains into a container, and may add its own. */
static void gather_search_domains(const struct call *call, json_t *description)
{
    json_t *domains = member_list(description, "search");
    char root[sizeof("/proc/-9223372036854775808/root")];

    JSON_FOREACH (domain, json_object_get(call->request, "search"))
        naming_add_search_domain(span_of(json_string_value(domain)), domains);
    naming_read_search_domains(workload_open("/", "/etc/resolv.conf"), domains);
    snprintf(root, sizeof(root), "/proc/%lld/root", (long long)member_number(description, "pid"));
    naming_read_search_domains(workload_open(root, "/etc/resolv.conf"), domains);
}

static bool create(const struct call *call)
{
    const char *link = member_text(call->request, "link");

    if (link && strcmp(link, "tap") != 0 && strcmp(link, "veth") != 0)
        return error_set(call->error, "the link is tap or veth, not \"%s\"", link);
    if (json_object_get(call->request, "uid") &&
        (!span_is(span_of(link), "tap") || member_number(call->request, "uid") >= UINT32_MAX))
        return error_set(call->error, "only a tap link has a user, whose id is below 4294967295");
    json_t *description = begin_description(call, link ? link : "created");
    member_copy(description, call->request, "uid");
    if (!description || !site_make(description, call->error)) {
        json_decref(description);
        return false;
    }
    gather_search_domains(call, description);
    return answer_with(call, registry_add(call->registry, description, call->error));
}

/* What is declared stands in for a process that a runtime is still setting up. */
static struct powers find_powers(const struct call *call, int namespace, bool is_fenced)
{
    const json_t *declared = json_object_get(call->request, "capabilities");
    struct powers powers = {0};

    JSON_FOREACH (name, declared)
        powers_add(&powers, json_string_value(name));
    if (declared && is_fenced)
        return powers;
    size_t seen = workload_survey(
        namespace, declared ? (pid_t)member_number(call->request, "pid") : 0, &powers);
    /* Of a workload that is yet to come, assume what runtimes grant by default. */
    powers.is_raw |=
        !declared && !seen && !json_array_size(json_object_get(call->request, "inbound"));
    return powers;
}

/* Another container enters a sandbox, as in a pod. */
static bool join(const struct call *call, struct resident *resident, const struct powers *powers)
{
    json_t *description = resident->description;
    const json_t *policy = json_object_get(call->request, "policy");

    if (!member_is_on(call->request, "join"))
        return error_set(call->error, "that network namespace is the sandbox \"%s\" already",
                         resident_name(resident));
    if (policy && !json_equal(policy, json_object_get(description, "policy")))
        return error_set(call->error,
                         "that network namespace is the sandbox \"%s\", which has another policy",
                         resident_name(resident));
    if (!resident->is_served)
        return error_set(call->error, "the sandbox \"%s\" is closed", resident_name(resident));
    if (!powers_check(powers, json_array_size(json_object_get(description, "inbound")),
                      call->error))
        return false;
    if (powers->is_raw && description_is(description, "attached") &&
        !member_is_on(description, "links_down")) {
        json_object_set_new(description, "links_down", json_true());
        if (!resident_save(resident, call->error) || !resident_refence(resident, call->error)) {
            json_object_del(description, "links_down");
            return false;
        }
    }
    return answer_with(call, resident);
}

static bool attach_namespace(const struct call *call, const char *path, int fd)
{
    const json_t *request = call->request, *inbound = json_object_get(request, "inbound");
    uint64_t number = namespace_number(fd);

    if (member_number(request, "inode") && member_number(request, "inode") != (int64_t)number)
        return error_set(
            call->error,
            "to the server, %s is another namespace; run both in the same PID and mount namespaces",
            path);
    if (namespace_is_hosts(number))
        return error_set(call->error,
                         "%s is the host's own network namespace; give the workload one of its own",
                         path);
    struct resident *resident = registry_find_namespace(call->registry, number);
    struct powers powers = find_powers(call, fd, resident != NULL);
    if (resident)
        return join(call, resident, &powers);

    json_t *description = powers_check(&powers, json_array_size(inbound), call->error)
                              ? begin_description(call, "attached")
                              : NULL;
    if (!description)
        return false;
    member_set_text(description, "netns", path);
    member_set_number(description, "inode", (int64_t)number);
    member_copy(description, request, "pid");
    member_copy(description, request, "inbound");
    json_object_set_new(description, "links_down", json_boolean(powers.is_raw));
    gather_search_domains(call, description);
    return answer_with(call, registry_add(call->registry, description, call->error));
}

static bool attach(const struct call *call)
{
    const char *given = member_text(call->request, "netns");
    int64_t pid = member_number(call->request, "pid");
    char path[PATH_MAX];

    if (!given == !pid || pid > INT_MAX || (given && given[0] != '/'))
        return error_set(call->error,
                         "the request needs either \"pid\", or \"netns\" with an absolute path");
    if (json_array_size(json_object_get(call->request, "inbound")) > MAX_INBOUND)
        return error_set(call->error, "a sandbox has at most %d inbound ports", MAX_INBOUND);
    snprintf(path, sizeof(path), "/proc/%d/ns/net", (int)pid);

    int fd = namespace_open(given ? given : path, call->error);
    bool attached = fd >= 0 && attach_namespace(call, given ? given : path, fd);
    system_close(&fd);
    return attached;
}

static bool put_grant_in_force(const struct call *call, struct resident *resident, json_t *grants,
                               struct news news)
{
    const struct premises *premises = resident->premises;
    json_t *old = json_incref(member_list(resident->description, "grants"));

    json_object_set(resident->description, "grants", grants);
    bool granted =
        premises_accept(premises,
                        description_extend(resident->description, premises->policy, call->error),
                        member_list(call->answer, "warnings"), call->error) &&
        resident_save(resident, call->error) && resident_update(resident, news, call->error);
    if (!granted) {
        struct error ignored;
        json_object_set(resident->description, "grants", old);
        resident_save(resident, &ignored);
    }
    json_decref(old);
    call->registry->next_round = 0;
    return granted;
}

static bool allow(const struct call *call)
{
    const char *rule = member_text(call->request, "rule"),
               *time = member_text(call->request, "for");
    struct resident *resident = find_named(call);
    uint64_t milliseconds = 0;
    char detail[64];

    if (!resident)
        return false;
    if (!rule || !rule[0])
        return error_set(call->error, "the request needs \"rule\"");
    if (time && !quantity_parse_time(span_of(time), &milliseconds))
        return error_set(call->error, "for \"%s\": " EXPECTED_TIME, time);
    if (!resident->is_served)
        return error_set(call->error, "the sandbox \"%s\" is closed", resident_name(resident));

    /* Granting a rule again only sets its time anew. */
    json_t *grants = json_array();
    JSON_FOREACH (other, json_object_get(resident->description, "grants"))
        if (strcmp(member_text(other, "rule"), rule) != 0)
            json_array_append(grants, other);
    json_array_append_new(grants, grant_new(rule, time ? (int64_t)milliseconds : GRANT_UNLIMITED));
    snprintf(detail, sizeof(detail), "for %s", time ? time : "the sandbox's life");
    bool granted =
        (json_array_size(grants) <= MAX_GRANTS ||
         error_set(call->error, "a sandbox has at most %d grants; put them in its policy",
                   MAX_GRANTS)) &&
        put_grant_in_force(call, resident, grants,
                           (struct news){.event = EVENT_GRANT, .rule = rule, .detail = detail});
    json_decref(grants);
    return granted && answer_with(call, resident);
}

static bool remove_named(const struct call *call)
{
    struct resident *resident = find_named(call);

    if (resident)
        registry_remove(call->registry, resident, DEPARTURE_REMOVED);
    return resident != NULL;
}

static bool list(const struct call *call)
{
    json_t *sandboxes = member_list(call->answer, "sandboxes");
    struct resident *resident;

    registry_tend(call->registry, true);
    TAILQ_FOREACH (resident, &call->registry->residents, link)
        json_array_append_new(sandboxes, summarize(resident));
    return true;
}

/* A command must not read the secrets of other sandboxes either. `own` may be NULL. */
static void add_others_sources(const struct call *call, const struct resident *own)
{
    static const char *const keys[] = {"private", "private_env", "secret_digests"};
    const struct resident *other;

    TAILQ_FOREACH (other, &call->registry->residents, link) {
        for (size_t i = 0; other != own && i < COUNT(keys); i++) {
            json_t *sources = json_object_get(other->sources, keys[i]);

            if (sources)
                json_array_extend(member_list(call->answer, keys[i]), sources);
        }
    }
}

/* Without a name, it is for a sandbox with the request's policy that is about to be attached. */
static bool describe_kit(const struct call *call)
{
    struct policy *server = call->registry->premises.policy;
    bool is_named = json_object_get(call->request, "name");
    struct resident *resident = is_named ? find_named(call) : NULL;

    if (is_named && !resident)
        return false;
    if (resident && !resident->is_served)
        return error_set(call->error, "the sandbox \"%s\" is closed: %s", resident_name(resident),
                         resident->trouble ? resident->trouble : "the proxy is restarting");
    json_t *description = json_copy(resident ? resident->description : call->request);
    member_copy(description, call->request, "hostname");
    struct policy *policy = resident ? description_compile(description, server, call->error)
                                     : description_reread(description, server, call->error);
    bool described = policy && kit_describe(call->kit, call->registry->state, description, policy,
                                            call->answer, call->error);
    add_others_sources(call, resident);
    policy_release(policy);
    json_decref(description);
    return described;
}

#define COMMAND                               \
    {                                         \
        .key = "command", .type = MEMBER_TEXT \
    }
#define NAMED                              \
    COMMAND,                               \
    {                                      \
        .key = "name", .type = MEMBER_TEXT \
    }
#define NEW                                                                                    \
    NAMED, {.key = "policy", .type = MEMBER_OBJECT}, {.key = "labels", .type = MEMBER_OBJECT}, \
    {                                                                                          \
        .key = "search", .type = MEMBER_TEXTS                                                  \
    }

static const struct {
    const char *name;
    bool (*function)(const struct call *call);
    struct member members[12];
} COMMANDS[] = {
    {.name = "create",
     .function = create,
     .members = {NEW, {.key = "link", .type = MEMBER_TEXT}, {.key = "uid", .type = MEMBER_NUMBER}}},
    {.name = "attach",
     .function = attach,
     .members = {NEW,
                 {.key = "pid", .type = MEMBER_NUMBER},
                 {.key = "netns", .type = MEMBER_TEXT},
                 {.key = "inode", .type = MEMBER_NUMBER},
                 {.key = "inbound", .type = MEMBER_PORTS},
                 {.key = "capabilities", .type = MEMBER_TEXTS},
                 {.key = "join", .type = MEMBER_SWITCH}}},
    {.name = "allow",
     .function = allow,
     .members = {NAMED, {.key = "rule", .type = MEMBER_TEXT}, {.key = "for", .type = MEMBER_TEXT}}},
    {.name = "remove", .function = remove_named, .members = {NAMED}},
    {.name = "list", .function = list, .members = {COMMAND}},
    {.name = "env",
     .function = describe_kit,
     .members = {NAMED,
                 {.key = "policy", .type = MEMBER_OBJECT},
                 {.key = "hostname", .type = MEMBER_TEXT}}},
};

bool requests_carry_out(struct registry *registry, struct kit *kit, json_t *request, json_t *answer,
                        struct error *error)
{
    const char *name = member_text(request, "command");
    const char *names[COUNT(COMMANDS) + 2] = {"reload"};

    for (size_t i = 0; i < COUNT(COMMANDS); i++) {
        if (strcmp(name, COMMANDS[i].name) == 0)
            return members_check(request, COMMANDS[i].members, error) &&
                   description_check(request, error) && registry_claim(registry, error) &&
                   COMMANDS[i].function(&(struct call){.registry = registry,
                                                       .kit = kit,
                                                       .request = request,
                                                       .answer = answer,
                                                       .error = error});
        names[i + 1] = COMMANDS[i].name;
    }
    error_set(error, "unknown command \"%s\"", name);
    return spelling_suggest(error, name, names);
}
