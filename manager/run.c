#include "manager/run.h"

#include <string.h>
#include <unistd.h>

#include "manager/ca/signer.h"
#include "manager/launch/fence_plan.h"
#include "manager/launch/redaction.h"
#include "manager/policy_files.h"
#include "proxy/process/run_loop.h"
#include "rules/secret.h"

struct run {
    const struct run_options *options;
    struct arena arena;
    struct identity identity;
    struct log_file log;
    struct roots roots;
    struct signer signer;
    struct endpoint *listeners; /* one for each publication */
    struct sandbox_fds sandbox_fds;
    struct launch_plan plan;
    struct exit_status exit_status;
};

static void choose_identity(struct run *run)
{
    const char *program = run->options->launch.command[0];
    const char *slash = strrchr(program, '/');

    run->identity.instance = record_new_instance(arena_new(&run->arena, INSTANCE_TEXT));
    run->identity.sandbox = run->options->name ? run->options->name : slash ? slash + 1 : program;
}

static bool publish(struct run *run, struct error *error)
{
    const struct run_options *options = run->options;
    char text[ENDPOINT_TEXT];

    run->listeners = arena_new(&run->arena, options->publication_count * sizeof(struct endpoint));
    for (size_t i = 0; i < options->publication_count; i++) {
        const struct publication *publication = &options->publications[i];
        int fd = endpoint_listen(&publication->outside, SOCK_STREAM);
        if (fd < 0)
            return error_system(error, "publish %s", endpoint_format(&publication->outside, text));
        sandbox_fds_add(
            &run->sandbox_fds, &run->arena,
            (struct sandbox_fd){.kind = SANDBOX_FD_PUBLISH, .fd = fd, .port = publication->inside});
        run->listeners[i] = publication->outside;
    }
    return true;
}

/* The caller frees the result, which the setup borrows. */
static json_t *describe_secrets(struct run *run, struct sandbox_setup *setup)
{
    const struct policy *policy = run->options->policy;
    json_t *digests = json_array();

    redaction_describe(digests, policy);
    redaction_describe_own(digests, policy, run->identity.instance);
    setup->secret_digests = digests;
    if (run->log.is_named)
        paths_add(&setup->private_paths, &run->arena, run->log.path);
    for (size_t i = 0; i < policy->secret_files.count; i++)
        paths_add(&setup->private_paths, &run->arena, policy->secret_files.items[i].data);
    setup->private_variables = policy->secret_variables;
    for (size_t i = 0; i < policy->secret_count; i++) {
        const struct secret *secret = &policy->secrets[i];
        char text[PLACEHOLDER_TEXT];
        *ARENA_PUSH(&run->arena, setup->placeholders.items, setup->placeholders.count) =
            span_of(arena_format(&run->arena, "%s=%s", secret->name,
                                 secret_placeholder(secret, run->identity.instance, text)));
    }
    return digests;
}

static bool make_plan(struct run *run, struct error *error)
{
    const struct run_options *options = run->options;
    struct launch_plan *plan = &run->plan;
    struct sandbox_setup setup = {
        .proxy = address_loopback(AF_INET), .pool = options->policy->pool, .roots = &run->roots};

    if (!roots_load(&run->roots, &run->arena, error))
        return false;
    roots_extend(&run->roots, options->policy->extra_roots);
    if (options->policy->inspects) {
        const char *name = arena_format(&run->arena, "postern run %s", run->identity.instance);
        if (!signer_start(&run->signer, &(struct ca_source){.new_name = name}, error))
            return false;
    }
    setup.ca = buffer_span(&run->signer.certificate);
    json_t *digests = describe_secrets(run, &setup);
    bool built = launch_plan_build(&options->launch, &setup, &run->arena, plan, error);
    json_decref(digests);

    fence_plan_build(options->policy, &run->arena, &plan->network.fence);
    plan->network.host_ports = options->host_ports;
    plan->network.host_port_count = options->host_port_count;
    plan->needs_sockets = options->publication_count > 0;
    return built;
}

static bool start_proxy(struct run *run, struct proxy_process *proxy, struct error *error)
{
    struct proxy_shared shared = {.identity = &run->identity,
                                  .signer = signer_channel(&run->signer),
                                  .roots = buffer_span(&run->roots.pem),
                                  .listeners = run->listeners,
                                  .listener_count = run->options->publication_count,
                                  .usage_table = {.lock = PTHREAD_MUTEX_INITIALIZER}};
    int *descriptors = arena_new(&run->arena, run->sandbox_fds.count * sizeof(int));
    struct run_job job = {.sandbox_fds = &run->sandbox_fds,
                          .is_quiet = run->options->launch.is_quiet};
    struct proxy_plan plan = {.shared = &shared,
                              .policy = run->options->policy,
                              .log = &run->log,
                              .access_logs = NULL,
                              .command = run->options->launch.command[0],
                              .descriptors = descriptors,
                              .descriptor_count = run->sandbox_fds.count,
                              .workers = 1,
                              .work = proxy_run_loop,
                              .job = &job};

    for (size_t i = 0; i < run->sandbox_fds.count; i++)
        descriptors[i] = run->sandbox_fds.items[i].fd;
    bool started = proxy_start(proxy, &plan, error);

    /* If the proxy dies now, its sandbox fds close with it. */
    sandbox_fds_close(&run->sandbox_fds);
    return started;
}

static int supervise(struct run *run, struct error *error)
{
    struct launch *launch = launch_prepare(&run->plan, &run->arena, &run->sandbox_fds, error);
    struct proxy_process proxy;

    if (!launch)
        return -1;
    if (!start_proxy(run, &proxy, error)) {
        launch_end(launch);
        return -1;
    }
    launch_start(launch);
    /* A standard error that nobody reads must not keep signals from the command. */
    while (!launch_wait(launch, (struct pollfd){.fd = proxy.channel, .events = POLLIN}) &&
           !launch_wait(launch, (struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}) &&
           proxy_read_message(&proxy))
        ;
    run->exit_status = launch_end(launch);
    if (run->exit_status.status < 0)
        error_set(error, "the sandbox was killed");
    bool stopped = proxy_stop(&proxy, error) || error_append(error, ", so the sandbox was ended");
    return log_check_in_place(&run->log, run->identity.instance, error) && stopped
               ? run->exit_status.status
               : -1;
}

int run_command(const struct run_options *options, struct error *error)
{
    struct run run = {.options = options};
    struct policy_files files = {0};
    int status = -1;

    if (options->snapshot)
        files = policy_files_record(options->snapshot, &run.arena);
    choose_identity(&run);
    if (log_open(&run.log, options->audit, run.identity.instance, error) && publish(&run, error) &&
        make_plan(&run, error))
        status = supervise(&run, error);
    policy_files_report(&files);
    if (status >= 0 && options->review &&
        !options->review(options->reviewer,
                         &(struct run_review){.log_fd = run.log.fd,
                                              .instance = run.identity.instance,
                                              .status = status},
                         error))
        status = -1;
    sandbox_fds_close(&run.sandbox_fds);
    signer_stop(&run.signer);
    roots_free(&run.roots);
    log_close(&run.log);
    arena_free(&run.arena);
    if (status >= 0)
        launch_reraise_sigint(run.exit_status);
    return status;
}
