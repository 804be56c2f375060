#include "manager/run.h"

#include <string.h>
#include <unistd.h>

#include "manager/account.h"
#include "manager/capture.h"
#include "manager/naming.h"
#include "manager/policy_files.h"
#include "manager/redaction.h"
#include "manager/run_service.h"
#include "manager/state.h"
#include "manager/trust.h"
#include "rules/secret.h"

struct run {
    const struct run_options *options;
    struct arena arena;
    struct identity identity;
    struct log_file log;
    struct roots roots;
    struct authority *authority;
    struct endpoint *listeners; /* one for each publication */
    struct doors doors;
    struct launch_plan plan;
    struct ending ending;
};

static void choose_identity(struct run *run)
{
    const char *program = run->options->command[0];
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
        doors_add(&run->doors, &run->arena,
                  (struct door){.kind = DOOR_PUBLISH, .fd = fd, .port = publication->inside});
        run->listeners[i] = publication->outside;
    }
    return true;
}

static void hide_secrets(struct run *run, struct environment *inside)
{
    const struct policy *policy = run->options->policy;
    json_t *values = json_array();

    redaction_describe(values, policy);
    redaction_describe_own(values, policy, run->identity.instance);
    redaction_apply_to_environment(values, inside);
    run->plan.arguments = redaction_apply_to_arguments(values, run->options->command,
                                                       !run->options->is_quiet, &run->arena);
    json_decref(values);
    if (run->log.is_named)
        view_hide(&run->plan.view, &run->arena, run->log.path);
    state_hide_logs(&run->plan, inside);
    for (size_t i = 0; i < policy->secret_files.count; i++)
        view_hide(&run->plan.view, &run->arena, policy->secret_files.items[i].data);
    for (size_t i = 0; i < policy->secret_variables.count; i++)
        environment_remove(inside, policy->secret_variables.items[i].data);
    for (size_t i = 0; i < policy->secret_count; i++)
        environment_set(inside, policy->secrets[i].name,
                        secret_placeholder(&policy->secrets[i], run->identity.instance,
                                           (char[PLACEHOLDER_TEXT]){0}));
}

static bool make_plan(struct run *run, struct error *error)
{
    const struct run_options *options = run->options;
    struct launch_plan *plan = &run->plan;
    struct environment environment;
    struct buffer ca = {0};

    environment_init(&environment, &run->arena, address_loopback(AF_INET));
    if ((options->user && !account_find(options->user, &environment, &plan->account, error)) ||
        !roots_load(&run->roots, &run->arena, error))
        return false;
    roots_extend(&run->roots, options->policy->extra_roots);
    if (options->policy->inspects) {
        const char *name = arena_format(&run->arena, "postern run %s", run->identity.instance);
        if (!(run->authority = authority_new(name, error)))
            return false;
        authority_add_pem(run->authority, &ca);
    }
    trust_furnish(&run->roots, buffer_span(&ca), &plan->view, &environment);
    buffer_free(&ca);
    naming_furnish(&options->policy->pool, &plan->view, &run->arena);

    hide_secrets(run, &environment);
    plan->view.runtime_directory = environment_get(&environment, "XDG_RUNTIME_DIR");
    capture_plan(options->policy, &run->arena, &plan->network.fence);
    plan->network.host_ports = options->host_ports;
    plan->network.host_port_count = options->host_port_count;
    plan->needs_sockets = options->publication_count > 0;
    plan->is_quiet = options->is_quiet;
    plan->environment = environment_finish(&environment);
    return view_survey(&plan->view, &options->shared_sockets, &run->arena, error);
}

static bool start_proxy(struct run *run, struct proxy_process *proxy, struct error *error)
{
    struct commons commons = {.identity = &run->identity,
                              .authority = run->authority,
                              .roots = buffer_span(&run->roots.pem),
                              .listeners = run->listeners,
                              .listener_count = run->options->publication_count,
                              .meters = {.lock = PTHREAD_MUTEX_INITIALIZER}};
    int *descriptors = arena_new(&run->arena, run->doors.count * sizeof(int));
    struct run_job job = {.doors = &run->doors, .is_quiet = run->options->is_quiet};
    struct proxy_plan plan = {.commons = &commons,
                              .policy = run->options->policy,
                              .log = &run->log,
                              .asides = NULL,
                              .command = run->options->command[0],
                              .descriptors = descriptors,
                              .descriptor_count = run->doors.count,
                              .workers = 1,
                              .work = run_service,
                              .job = &job};

    for (size_t i = 0; i < run->doors.count; i++)
        descriptors[i] = run->doors.items[i].fd;
    bool started = proxy_start(proxy, &plan, error);

    /* If the proxy dies now, its doors close with it. */
    doors_close(&run->doors);
    return started;
}

static int supervise(struct run *run, struct error *error)
{
    struct launch *launch = launch_prepare(&run->plan, &run->arena, &run->doors, error);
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
           proxy_print_line(&proxy))
        ;
    run->ending = launch_end(launch);
    if (run->ending.status < 0)
        error_set(error, "the sandbox was killed");
    bool stopped = proxy_stop(&proxy, error) || error_append(error, ", so the sandbox was ended");
    return log_check_in_place(&run->log, run->identity.instance, error) && stopped
               ? run->ending.status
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
    doors_close(&run.doors);
    authority_free(run.authority);
    roots_free(&run.roots);
    log_close(&run.log);
    arena_free(&run.arena);
    if (status >= 0)
        launch_follow(run.ending);
    return status;
}
