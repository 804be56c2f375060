#include "manager/sandboxes/network.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>

#include "base/system.h"
#include "manager/launch/fence_plan.h"
#include "netns/links.h"
#include "netns/namespace.h"
#include "netns/network.h"
#include "netns/workload.h"

/* Where the far ends of veths are kept. */
#define DEAD_END_DIRECTORY "/run/postern/dead-ends"

struct network_job {
    struct network_plan plan;
    uint64_t cookie; /* 0 the first time */
    bool is_fence_only;
};

/* The namespace that has the listeners. */
static const char *listening_path(const json_t *spec, char path[PATH_MAX])
{
    if (!sandbox_spec_is(spec, "veth"))
        return json_get_string(spec, "netns");
    snprintf(path, PATH_MAX, DEAD_END_DIRECTORY "/%s", json_get_string(spec, "name"));
    return path;
}

static bool visit_path(const char *path, struct namespace_work visit, struct error *error)
{
    int fd = namespace_open(path, error);
    bool done = fd >= 0 && namespace_run_in(fd, visit, NULL, NULL, error);

    system_close(&fd);
    return done;
}

static bool add_link(const void *spec, struct arena *arena, struct sandbox_fds *sandbox_fds,
                     struct error *error)
{
    (void)arena, (void)sandbox_fds;
    if (sandbox_spec_is(spec, "tap"))
        return links_add_tap((uid_t)json_get_integer(spec, "uid"), error);
    int guest = namespace_open(json_get_string(spec, "netns"), error);
    bool added = guest >= 0 && links_add_veth(guest, error);
    system_close(&guest);
    return added;
}

static bool set_up_guest(const void *job, struct arena *arena, struct sandbox_fds *sandbox_fds,
                         struct error *error)
{
    (void)job, (void)arena, (void)sandbox_fds;
    return links_set_up_guest(error);
}

static bool make_link(const json_t *spec, struct error *error)
{
    char room[PATH_MAX];
    const char *path = listening_path(spec, room);
    bool is_veth = sandbox_spec_is(spec, "veth");

    if (is_veth)
        namespace_unmount(path); /* the name is ours, so this could only be left from a crash */
    return (!is_veth || namespace_make(DEAD_END_DIRECTORY, json_get_string(spec, "name"), error)) &&
           visit_path(path, (struct namespace_work){.work = add_link, .job = spec}, error) &&
           (!is_veth || visit_path(json_get_string(spec, "netns"),
                                   (struct namespace_work){.work = set_up_guest}, error));
}

bool sandbox_net_create(json_t *spec, struct error *error)
{
    const char *name = json_get_string(spec, "name");
    char path[PATH_MAX];

    if (!namespace_make(NAMESPACE_DIRECTORY, name, error))
        return false;
    snprintf(path, sizeof(path), NAMESPACE_DIRECTORY "/%s", name);
    json_set_string(spec, "netns", path);
    json_set_integer(spec, "inode", (int64_t)namespace_number_at(path));
    if (sandbox_spec_is(spec, "created") || make_link(spec, error))
        return true;
    sandbox_net_destroy(spec);
    return false;
}

static bool is_at_its_path(const json_t *spec)
{
    return (int64_t)namespace_number_at(json_get_string(spec, "netns")) ==
           json_get_integer(spec, "inode");
}

void sandbox_net_destroy(const json_t *spec)
{
    char path[PATH_MAX];

    if (!sandbox_spec_is(spec, "attached") && is_at_its_path(spec))
        namespace_unmount(json_get_string(spec, "netns"));
    if (sandbox_spec_is(spec, "veth"))
        namespace_unmount(listening_path(spec, path));
}

void sandbox_net_forget_path(json_t *spec)
{
    json_set_integer(spec, "inode", -1);
}

bool sandbox_net_is_alive(json_t *spec)
{
    char path[PATH_MAX];

    if (is_at_its_path(spec))
        return true;
    pid_t other = json_get_integer(spec, "pid")
                      ? workload_find((uint64_t)json_get_integer(spec, "inode"))
                      : 0;
    if (!other)
        return false;
    snprintf(path, sizeof(path), "/proc/%d/ns/net", other);
    json_set_integer(spec, "pid", other);
    json_set_string(spec, "netns", path);
    return true;
}

static bool work(const void *context, struct arena *arena, struct sandbox_fds *sandbox_fds,
                 struct error *error)
{
    const struct network_job *job = context;

    if (job->cookie && job->cookie != namespace_own_cookie()) {
        error_set(error, "its network namespace is gone");
        error->code = ESTALE;
        return false;
    }
    return job->is_fence_only ? network_install_fence(&job->plan, error)
                              : network_build(&job->plan, arena, sandbox_fds, error);
}

static void make_plan(const json_t *spec, const struct policy *policy, struct arena *arena,
                      struct network_plan *plan)
{
    struct fence *fence = &plan->fence;
    bool is_first = !json_object_get(spec, "cookie");
    uint16_t *inbound = NULL;

    fence_plan_build(policy, arena, fence);
    fence->pool = sandbox_spec_pool(spec);
    fence->kind = sandbox_spec_is(spec, "attached")  ? FENCE_ATTACHED
                  : sandbox_spec_is(spec, "created") ? FENCE_SEALED
                                                     : FENCE_LINKED;
    fence->may_exist = !is_first || fence->kind == FENCE_ATTACHED;
    JSON_FOREACH (port, json_object_get(spec, "inbound"))
        *ARENA_PUSH(arena, inbound, fence->inbound_count) = (uint16_t)json_integer_value(port);
    fence->inbound = inbound;
    plan->cuts_connections = is_first;
    plan->takes_links_down = json_get_bool(spec, "links_down");
}

/* Without `sandbox_fds`, it raises only the fence. */
static bool run_in_sandbox_net(const json_t *spec, const struct policy *policy, struct arena *arena,
                               struct sandbox_fds *sandbox_fds, struct error *error)
{
    struct network_job job = {.cookie = (uint64_t)json_get_integer(spec, "cookie"),
                              .is_fence_only = !sandbox_fds};
    struct arena scratch = {0};
    char path[PATH_MAX];
    int fd = namespace_open(listening_path(spec, path), error);

    make_plan(spec, policy, &scratch, &job.plan);
    /* A process's number can come to mean another process, which may be the host's. */
    bool is_ours = sandbox_spec_is(spec, "veth") ||
                   (int64_t)namespace_number(fd) == json_get_integer(spec, "inode");
    bool done = fd >= 0 &&
                (is_ours || error_set(error, "its process has left the network namespace")) &&
                namespace_run_in(fd, (struct namespace_work){.work = work, .job = &job}, arena,
                                 sandbox_fds, error);
    system_close(&fd);
    arena_free(&scratch);
    return done;
}

bool sandbox_net_build(json_t *spec, const struct policy *policy, struct arena *arena,
                       struct sandbox_fds *sandbox_fds, struct error *error)
{
    if (!run_in_sandbox_net(spec, policy, arena, sandbox_fds, error))
        return false;
    json_set_integer(spec, "cookie", (int64_t)namespace_cookie(sandbox_fds->items[0].fd));
    return true;
}

bool sandbox_net_install_fence(const json_t *spec, const struct policy *policy, struct error *error)
{
    return run_in_sandbox_net(spec, policy, NULL, NULL, error);
}

void sandbox_net_fence_key(const struct policy *policy, char key[SHA256_TEXT])
{
    struct arena arena = {0};
    struct buffer all = {0};
    struct fence fence;
    char text[ENDPOINT_TEXT];

    fence_plan_build(policy, &arena, &fence);
    buffer_add_decimal(&all, fence.every_port);
    for (size_t i = 0; i < fence.port_count; i++)
        buffer_format(&all, " %u", fence.ports[i]);
    for (size_t i = 0; i < fence.endpoint_count; i++)
        buffer_format(&all, " %s", endpoint_format(&fence.endpoints[i], text));
    sha256_text(buffer_span(&all), key);
    buffer_free(&all);
    arena_free(&arena);
}
