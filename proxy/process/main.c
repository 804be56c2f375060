#include "proxy/process/main.h"

#include <errno.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#include <openssl/crypto.h>

#include "base/file_broker.h"
#include "base/privileges.h"
#include "base/system.h"

enum {
    WORKER_DESCRIPTORS = 24, /* for its loop, resolver and pipes */
    KEPT_HEAP = 16 * 1024 * 1024,
};

static bool isolate(const struct proxy_state *proxy, struct error *error)
{
    const struct proxy_plan *plan = proxy->plan;
    size_t count = plan->descriptor_count;
    int *keep = memory_new((count + 4 + WRITER_ACCESS_LOGS) * sizeof(int));

    for (size_t i = 0; i < count; i++)
        keep[i] = plan->descriptors[i];
    keep[count++] = proxy->channel;
    keep[count++] = proxy->broker;
    keep[count++] = proxy->shared->signer;
    keep[count++] = plan->log->fd;
    for (size_t i = 0; plan->access_logs && i < WRITER_ACCESS_LOGS; i++)
        keep[count++] = plan->access_logs[i];
    bool done = system_detach(keep, count);
    if (!done)
        error_system(error, "start the proxy");
    free(keep);
    prctl(PR_SET_NAME, "postern-proxy", 0, 0, 0);
    mallopt(M_TRIM_THRESHOLD, KEPT_HEAP); /* streams free their buffers whenever they are empty */
    return done;
}

/* What libraries would read on first use, by when no file can be opened. */
static void preload_files(void)
{
    /* With TZ unset, the C library would read the file again once it has changed. */
    setenv("TZ", ":/etc/localtime", 0);
    tzset();
    OPENSSL_init_crypto(OPENSSL_INIT_LOAD_CONFIG, NULL); /* and the providers that it names */
}

/* Capabilities and Landlock belong to a thread, so this comes before there is a second one. */
static bool drop_privileges(const struct proxy_state *proxy, struct error *error)
{
    preload_files();
    proxy_user_become(&proxy->user);
    if (!privileges_drop(error) || !privileges_forbid_files(error) ||
        !file_broker_connect(proxy->broker, error))
        return false;
    /* A change of user would clear this. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) != 0)
        return error_system(error, "start the proxy");
    return getppid() == proxy->manager || error_set(error, "the manager has gone");
}

static size_t count_usable_fds(const struct proxy_plan *plan)
{
    size_t limit = system_raise_fd_limit();
    size_t reserved = (plan->workers + 1) * (WORKER_DESCRIPTORS + plan->descriptor_count);

    return limit > 2 * reserved ? limit - reserved : limit / 2;
}

struct record proxy_policy_record(enum event_kind event, const struct policy *policy)
{
    return (struct record){.event = event,
                           .policy_sha256 = policy->sha256,
                           .mode = policy->observe ? "observe" : "enforce"};
}

/* For when the writer's thread is not running. */
static bool log_directly(struct proxy_state *proxy, struct record record)
{
    struct buffer line = {0};

    record.identity = proxy->shared->identity;
    record_format(&record, &line);
    bool written = chain_append(&proxy->chain, buffer_span(&line));
    buffer_free(&line);
    return written;
}

static bool open_log(struct proxy_state *proxy, struct error *error)
{
    const struct proxy_plan *plan = proxy->plan;
    struct record start = proxy_policy_record(EVENT_START, plan->policy);

    start.command = plan->command;
    chain_init(&proxy->chain, plan->log->fd, plan->log->is_torn, proxy->shared->identity);
    if (!log_directly(proxy, start)) {
        errno = proxy->chain.failure;
        return error_system(error, "write the audit log %s", plan->log->path);
    }
    if (!(proxy->shared->writer = writer_start(&proxy->chain, error)))
        return false;
    for (size_t i = 0; plan->access_logs && i < WRITER_ACCESS_LOGS; i++)
        writer_switch_access_log(proxy->shared->writer, i, plan->access_logs[i]);
    return true;
}

void proxy_main(struct proxy_state *proxy)
{
    const struct proxy_plan *plan = proxy->plan;
    struct error error;

    proxy->descriptors = count_usable_fds(plan);
    proxy_shared_set_fd_budget(proxy->shared, proxy->descriptors, plan->workers);
    proxy_shared_set_memory_budget(proxy->shared);
    if (!isolate(proxy, &error) || !drop_privileges(proxy, &error) || !open_log(proxy, &error) ||
        !plan->work(proxy, plan->job, &error)) {
        ipc_send_text(proxy->channel, PROXY_FAILED, 0, error.text);
        _exit(EXIT_FAILURE);
    }
    chain_free(&proxy->chain);
    usage_table_free(&proxy->shared->usage_table);
    denials_free(&proxy->shared->denials);
    exit(EXIT_SUCCESS);
}

bool proxy_confine(struct proxy_state *proxy, struct error *error)
{
    system_close(&proxy->shared->signer);
    if (!privileges_confine_proxy(error))
        return false;
    ipc_send_value(proxy->channel, PROXY_READY, 0);
    return true;
}

void proxy_reply(struct proxy_state *proxy, const struct ipc_message *request,
                 const struct error *failure)
{
    struct ipc_message answer = {.kind = failure ? PROXY_FAILED : PROXY_READY, .id = request->id};

    snprintf(answer.text, sizeof(answer.text), "%s", failure ? failure->text : "");
    if (request->id)
        ipc_send(proxy->channel, &answer, -1);
}

void proxy_print(void *proxy, const char *line)
{
    ipc_send_text(((struct proxy_state *)proxy)->channel, PROXY_PRINT, 0, line);
}

void proxy_close_log(struct proxy_state *proxy)
{
    struct error failure;

    writer_stop(proxy->shared->writer);
    if (!log_directly(proxy, (struct record){.event = EVENT_STOP}) || proxy->chain.failure) {
        errno = proxy->chain.failure;
        error_system(&failure, "write all of the audit log %s", proxy->plan->log->path);
        proxy_print(proxy, failure.text);
    }
}
