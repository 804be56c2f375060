#include "manager/squid_files.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/system.h"
#include "rules/squid/config.h"

_Static_assert((size_t)SQUID_MAX_LOGS == (size_t)WRITER_ACCESS_LOGS,
               "the writer has a slot for each access_log");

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

static void reopen(struct access_logs *logs, size_t index, const char *path)
{
    /* Writes must not block, because the same thread writes the audit log. */
    int fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0640);
    struct error error;

    error_system(&error, "open the access_log %s", path);
    if (fd < 0 && !logs->has_warned[index])
        log_stderr("warning: %s", error.text);
    logs->has_warned[index] = fd < 0;
    logs->is_pending[index] |= fd >= 0 || logs->fds[index] >= 0;
    system_close(&logs->fds[index]);
    logs->fds[index] = fd;
}

static void note_answer(void *is_pending, const struct error *failure)
{
    *(bool *)is_pending = failure != NULL;
}

void access_logs_follow(struct access_logs *logs, const struct policy *policy,
                        struct proxy_process *proxy)
{
    for (size_t i = 0; policy->squid && i < policy->squid->log_count; i++) {
        const char *path = policy->squid->logs[i].path;
        struct ipc_message message = {.kind = PROXY_NEW_ACCESS_LOG, .value = (int)i};

        if (path && !is_at(logs->fds[i], path))
            reopen(logs, i, path);
        if (proxy->channel < 0)
            logs->is_pending[i] = false; /* the next proxy inherits the descriptor */
        if (logs->is_pending[i])
            proxy_call(
                proxy, message, logs->fds[i],
                (struct proxy_callback){.run = note_answer, .context = &logs->is_pending[i]});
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
        bool is_everywhere = !given.address.family ||
                             address_equal(&given.address, &(struct address){.family = AF_INET6});
        *ARENA_PUSH(arena, *endpoints, count) =
            is_everywhere ? (struct endpoint){.address = {.family = AF_INET}, .port = given.port}
                          : given;
        if (is_everywhere && address_can_use_ipv6())
            *ARENA_PUSH(arena, *endpoints, count) =
                (struct endpoint){.address = {.family = AF_INET6}, .port = given.port};
    }
    return count;
}

#define IN_HTTP_PORT " (in the tls-cert or tls-key of http_port)"
#define TAKES_RESTART \
    "a change to the addresses of http_port, or to the certificate that bumps, takes a restart"

/* The file may hold the key too, so only a signer may read it. */
static bool check_certificate(const struct policy *policy, const struct signer *running,
                              struct error *error)
{
    struct ca_source source = {.certificate_file = policy->ca_certificate_file,
                               .key_file = policy->ca_key_file};
    struct signer trial = {0};
    bool is_same =
        (signer_start(&trial, &source, error) || error_append(error, IN_HTTP_PORT)) &&
        (span_same(buffer_span(&trial.certificate), buffer_span(&running->certificate)) ||
         error_set(error, TAKES_RESTART));

    signer_stop(&trial);
    return is_same;
}

bool squid_start_signer(const struct policy *policy, struct signer *signer,
                        struct ca_source *source, struct arena *arena, struct error *error)
{
    source->certificate_file = arena_text(arena, policy->ca_certificate_file);
    source->key_file = arena_text(arena, policy->ca_key_file);
    return signer_start(signer, source, error) || error_append(error, IN_HTTP_PORT);
}

bool squid_check_listeners(const struct policy *policy, const struct endpoint *listeners,
                           size_t count, struct error *error)
{
    for (size_t i = 0; policy->squid && i < count; i++)
        if (!squid_check_port(policy->squid, listeners[i].port, error))
            return false;
    return true;
}

bool squid_restricts_clients(const struct policy *policy)
{
    return policy->squid;
}

bool squid_check_sandboxes(const struct policy *policy, struct error *error)
{
    return !policy->squid ||
           error_set(error,
                     "a server with a squid.conf only reloads; sandboxes need a YAML policy");
}

bool squid_check_reload(const struct policy *old, const struct policy *new,
                        const struct signer *signer, struct error *error)
{
    const struct squid *before = old->squid, *after = new->squid;

    if (!after)
        return true;
    bool is_same = before->port_count == after->port_count &&
                   !old->ca_certificate_file == !new->ca_certificate_file;
    for (size_t i = 0; is_same && i < after->port_count; i++)
        is_same =
            before->ports[i].endpoint.port == after->ports[i].endpoint.port &&
            address_equal(&before->ports[i].endpoint.address, &after->ports[i].endpoint.address);
    if (!is_same)
        return error_set(error, TAKES_RESTART);
    return !new->ca_certificate_file || check_certificate(new, signer, error);
}
