#include "manager/service.h"

#include <errno.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#include <openssl/crypto.h>

#include "base/broker.h"
#include "base/privileges.h"
#include "base/system.h"

enum {
    WORKER_DESCRIPTORS = 24, /* for its loop, resolver and pipes */
    KEPT_HEAP = 16 * 1024 * 1024,
};

static bool isolate(const struct service *service, struct error *error)
{
    const struct proxy_plan *plan = service->plan;
    size_t count = plan->descriptor_count;
    int *keep = memory_new((count + 3 + WRITER_ASIDES) * sizeof(int));

    for (size_t i = 0; i < count; i++)
        keep[i] = plan->descriptors[i];
    keep[count++] = service->channel;
    keep[count++] = service->broker;
    keep[count++] = plan->log->fd;
    for (size_t i = 0; plan->asides && i < WRITER_ASIDES; i++)
        keep[count++] = plan->asides[i];
    /* Its own session keeps the terminal's signals away. All others stay blocked, as inherited. */
    bool done = setsid() >= 0 && system_close_others(keep, count) && system_silence(STDIN_FILENO) &&
                system_silence(STDOUT_FILENO);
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
static bool drop_privileges(const struct service *service, struct error *error)
{
    preload_files();
    proxy_user_become(&service->user);
    if (!privileges_drop(error) || !privileges_forbid_files(error) ||
        !broker_connect(service->broker, error))
        return false;
    /* A change of user would clear this. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) != 0)
        return error_system(error, "start the proxy");
    return getppid() == service->manager || error_set(error, "the manager has gone");
}

static size_t claim_descriptors(const struct proxy_plan *plan)
{
    size_t limit = system_claim_descriptors();
    size_t reserved = (plan->workers + 1) * (WORKER_DESCRIPTORS + plan->descriptor_count);

    return limit > 2 * reserved ? limit - reserved : limit / 2;
}

struct record service_policy_record(enum event_kind event, const struct policy *policy)
{
    return (struct record){.event = event,
                           .policy_sha256 = policy->sha256,
                           .mode = policy->observe ? "observe" : "enforce"};
}

/* For when the writer's thread is not running. */
static bool log_directly(struct service *service, struct record record)
{
    struct buffer line = {0};

    record.identity = service->commons->identity;
    record_format(&record, &line);
    bool written = chain_append(&service->chain, buffer_span(&line));
    buffer_free(&line);
    return written;
}

static bool open_log(struct service *service, struct error *error)
{
    const struct proxy_plan *plan = service->plan;
    struct record start = service_policy_record(EVENT_START, plan->policy);

    start.command = plan->command;
    chain_init(&service->chain, plan->log->fd, plan->log->is_torn, service->commons->identity);
    if (!log_directly(service, start)) {
        errno = service->chain.failure;
        return error_system(error, "write the audit log %s", plan->log->path);
    }
    if (!(service->commons->writer = writer_start(&service->chain, error)))
        return false;
    for (size_t i = 0; plan->asides && i < WRITER_ASIDES; i++)
        writer_switch_aside(service->commons->writer, i, plan->asides[i]);
    return true;
}

void service_main(struct service *service)
{
    const struct proxy_plan *plan = service->plan;
    struct error error;

    service->descriptors = claim_descriptors(plan);
    commons_set_budget(service->commons, service->descriptors, plan->workers);
    commons_set_memory_budget(service->commons);
    if (!isolate(service, &error) || !drop_privileges(service, &error) ||
        !open_log(service, &error) || !plan->work(service, plan->job, &error)) {
        channel_tell_text(service->channel, PROXY_FAILED, 0, error.text);
        _exit(EXIT_FAILURE);
    }
    chain_free(&service->chain);
    meters_free(&service->commons->meters);
    denials_free(&service->commons->denials);
    exit(EXIT_SUCCESS);
}

bool service_confine(struct service *service, struct error *error)
{
    if (!privileges_confine_proxy(error))
        return false;
    channel_tell(service->channel, PROXY_READY, 0);
    return true;
}

void service_answer(struct service *service, const struct message *request,
                    const struct error *failure)
{
    struct message answer = {.kind = failure ? PROXY_FAILED : PROXY_READY, .id = request->id};

    snprintf(answer.text, sizeof(answer.text), "%s", failure ? failure->text : "");
    if (request->id)
        channel_send(service->channel, &answer, -1);
}

void service_say(void *service, const char *line)
{
    channel_tell_text(((struct service *)service)->channel, PROXY_SAYS, 0, line);
}

void service_close(struct service *service)
{
    struct error failure;

    writer_stop(service->commons->writer);
    if (!log_directly(service, (struct record){.event = EVENT_STOP}) || service->chain.failure) {
        errno = service->chain.failure;
        error_system(&failure, "write all of the audit log %s", service->plan->log->path);
        service_say(service, failure.text);
    }
}
