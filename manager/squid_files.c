#include "manager/squid_files.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/system.h"
#include "rules/squid/config.h"

_Static_assert((int)SQUID_MAX_LOGS == (int)WRITER_ASIDES,
               "each access_log is one of the writer's asides");

void access_logs_init(struct access_logs *logs)
{
    for (size_t i = 0; i < COUNT(logs->fds); i++)
        logs->fds[i] = -1;
}

static bool is_at(int fd, const char *path)
{
    struct stat own, found;

    return fstat(fd, &own) == 0 && stat(path, &found) == 0 && system_is_same_file(&own, &found);
}

void access_logs_follow(struct access_logs *logs, const struct policy *policy,
                        const struct proxy_process *proxy)
{
    for (size_t i = 0; policy->squid && i < policy->squid->log_count; i++) {
        const char *path = policy->squid->logs[i].path;
        struct error error;
        if (!path || is_at(logs->fds[i], path))
            continue;
        /* It must not block: our own log shares its thread. */
        int fd =
            open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0640);
        error_system(&error, "open the access_log %s", path);
        if (fd < 0 && !logs->has_warned[i])
            say("warning: %s", error.text);
        logs->has_warned[i] = fd < 0;
        if (fd < 0 && logs->fds[i] < 0)
            continue;
        system_close(&logs->fds[i]);
        logs->fds[i] = fd;
        if (proxy->channel >= 0)
            channel_send(proxy->channel, &(struct message){PROXY_NEW_ASIDE, (int)i}, fd);
    }
}

void access_logs_close(struct access_logs *logs)
{
    for (size_t i = 0; i < COUNT(logs->fds); i++)
        system_close(&logs->fds[i]);
}

size_t squid_listeners(const struct policy *policy, struct arena *arena,
                       struct endpoint **endpoints)
{
    size_t count = 0;

    *endpoints = NULL;
    for (size_t i = 0; policy->squid && i < policy->squid->port_count; i++) {
        struct endpoint given = policy->squid->ports[i].endpoint;
        bool is_everywhere =
            !given.address.family || address_equal(&given.address, &(struct address){AF_INET6});
        *ARENA_PUSH(arena, *endpoints, count) =
            is_everywhere ? (struct endpoint){{AF_INET}, given.port} : given;
        if (is_everywhere && address_can_use_ipv6())
            *ARENA_PUSH(arena, *endpoints, count) = (struct endpoint){{AF_INET6}, given.port};
    }
    return count;
}

bool squid_check_reload(const struct policy *old, const struct policy *new, struct error *error)
{
    const struct squid *before = old->squid, *after = new->squid;

    if (!after)
        return true;
    bool is_same = before->port_count == after->port_count;
    for (size_t i = 0; is_same && i < after->port_count; i++)
        is_same =
            before->ports[i].endpoint.port == after->ports[i].endpoint.port &&
            address_equal(&before->ports[i].endpoint.address, &after->ports[i].endpoint.address);
    return (is_same && span_same(before->certificate, after->certificate)) ||
           error_set(error, "a change to the addresses of http_port, or to the certificate that "
                            "bumps, takes a restart");
}
