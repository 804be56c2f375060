#include "manager/sandboxes/site.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>

#include "base/system.h"
#include "manager/capture.h"
#include "netns/links.h"
#include "netns/namespace.h"
#include "netns/network.h"
#include "netns/workload.h"

/* Where the far ends of veths are kept. */
#define DEAD_END_DIRECTORY "/run/postern/dead-ends"

struct job {
    struct network_plan plan;
    uint64_t cookie; /* 0 the first time */
    bool is_fence_only;
};

/* The namespace that has the listeners. */
static const char *listening_path(const json_t *description, char path[PATH_MAX])
{
    if (!description_is(description, "veth"))
        return member_text(description, "netns");
    snprintf(path, PATH_MAX, DEAD_END_DIRECTORY "/%s", member_text(description, "name"));
    return path;
}

static bool visit_path(const char *path, struct visit visit, struct error *error)
{
    int fd = namespace_open(path, error);
    bool done = fd >= 0 && namespace_visit(fd, visit, NULL, NULL, error);

    system_close(&fd);
    return done;
}

static bool add_link(const void *description, struct arena *arena, struct doors *doors,
                     struct error *error)
{
    (void)arena, (void)doors;
    if (description_is(description, "tap"))
        return links_add_tap((uid_t)member_number(description, "uid"), error);
    int guest = namespace_open(member_text(description, "netns"), error);
    bool added = guest >= 0 && links_add_veth(guest, error);
    system_close(&guest);
    return added;
}

static bool set_up_guest(const void *job, struct arena *arena, struct doors *doors,
                         struct error *error)
{
    (void)job, (void)arena, (void)doors;
    return links_set_up_guest(error);
}

static bool make_link(const json_t *description, struct error *error)
{
    char room[PATH_MAX];
    const char *path = listening_path(description, room);
    bool is_veth = description_is(description, "veth");

    if (is_veth)
        namespace_unmount(path); /* the name is ours, so this could only be left from a crash */
    return (!is_veth ||
            namespace_make(DEAD_END_DIRECTORY, member_text(description, "name"), error)) &&
           visit_path(path, (struct visit){.work = add_link, .job = description}, error) &&
           (!is_veth || visit_path(member_text(description, "netns"),
                                   (struct visit){.work = set_up_guest}, error));
}

bool site_make(json_t *description, struct error *error)
{
    const char *name = member_text(description, "name");
    char path[PATH_MAX];

    if (!namespace_make(NAMESPACE_DIRECTORY, name, error))
        return false;
    snprintf(path, sizeof(path), NAMESPACE_DIRECTORY "/%s", name);
    member_set_text(description, "netns", path);
    member_set_number(description, "inode", (int64_t)namespace_number_at(path));
    if (description_is(description, "created") || make_link(description, error))
        return true;
    site_clear(description);
    return false;
}

static bool is_at_its_path(const json_t *description)
{
    return (int64_t)namespace_number_at(member_text(description, "netns")) ==
           member_number(description, "inode");
}

void site_clear(const json_t *description)
{
    char path[PATH_MAX];

    if (!description_is(description, "attached") && is_at_its_path(description))
        namespace_unmount(member_text(description, "netns"));
    if (description_is(description, "veth"))
        namespace_unmount(listening_path(description, path));
}

void site_disown(json_t *description)
{
    member_set_number(description, "inode", -1);
}

bool site_is_there(json_t *description)
{
    char path[PATH_MAX];

    if (is_at_its_path(description))
        return true;
    pid_t other = member_number(description, "pid")
                      ? workload_find((uint64_t)member_number(description, "inode"))
                      : 0;
    if (!other)
        return false;
    snprintf(path, sizeof(path), "/proc/%d/ns/net", other);
    member_set_number(description, "pid", other);
    member_set_text(description, "netns", path);
    return true;
}

static bool work(const void *context, struct arena *arena, struct doors *doors, struct error *error)
{
    const struct job *job = context;

    if (job->cookie && job->cookie != namespace_own_cookie()) {
        error_set(error, "its network namespace is gone");
        error->code = ESTALE;
        return false;
    }
    return job->is_fence_only ? network_raise_fence(&job->plan, error)
                              : network_build(&job->plan, arena, doors, error);
}

static void make_plan(const json_t *description, const struct policy *policy, struct arena *arena,
                      struct network_plan *plan)
{
    struct fence *fence = &plan->fence;
    bool is_first = !json_object_get(description, "cookie");
    uint16_t *inbound = NULL;

    capture_plan(policy, arena, fence);
    fence->pool = description_pool(description);
    fence->kind = description_is(description, "attached")  ? FENCE_ATTACHED
                  : description_is(description, "created") ? FENCE_SEALED
                                                           : FENCE_LINKED;
    fence->may_exist = !is_first || fence->kind == FENCE_ATTACHED;
    JSON_FOREACH (port, json_object_get(description, "inbound"))
        *ARENA_PUSH(arena, inbound, fence->inbound_count) = (uint16_t)json_integer_value(port);
    fence->inbound = inbound;
    plan->cuts_connections = is_first;
    plan->takes_links_down = member_is_on(description, "links_down");
}

/* Without `doors`, it raises only the fence. */
static bool visit_site(const json_t *description, const struct policy *policy, struct arena *arena,
                       struct doors *doors, struct error *error)
{
    struct job job = {.cookie = (uint64_t)member_number(description, "cookie"),
                      .is_fence_only = !doors};
    struct arena scratch = {0};
    char path[PATH_MAX];
    int fd = namespace_open(listening_path(description, path), error);

    make_plan(description, policy, &scratch, &job.plan);
    /* A process's number can come to mean another process, which may be the host's. */
    bool is_ours = description_is(description, "veth") ||
                   (int64_t)namespace_number(fd) == member_number(description, "inode");
    bool done = fd >= 0 &&
                (is_ours || error_set(error, "its process has left the network namespace")) &&
                namespace_visit(fd, (struct visit){.work = work, .job = &job}, arena, doors, error);
    system_close(&fd);
    arena_free(&scratch);
    return done;
}

bool site_build(json_t *description, const struct policy *policy, struct arena *arena,
                struct doors *doors, struct error *error)
{
    if (!visit_site(description, policy, arena, doors, error))
        return false;
    member_set_number(description, "cookie", (int64_t)namespace_cookie(doors->items[0].fd));
    return true;
}

bool site_raise_fence(const json_t *description, const struct policy *policy, struct error *error)
{
    return visit_site(description, policy, NULL, NULL, error);
}

void site_fence_key(const struct policy *policy, char key[SHA256_TEXT])
{
    struct arena arena = {0};
    struct buffer all = {0};
    struct fence fence;
    char text[ENDPOINT_TEXT];

    capture_plan(policy, &arena, &fence);
    buffer_add_decimal(&all, fence.every_port);
    for (size_t i = 0; i < fence.port_count; i++)
        buffer_format(&all, " %u", fence.ports[i]);
    for (size_t i = 0; i < fence.endpoint_count; i++)
        buffer_format(&all, " %s", endpoint_format(&fence.endpoints[i], text));
    sha256_text(buffer_span(&all), key);
    buffer_free(&all);
    arena_free(&arena);
}
