#include "manager/exec.h"

#include <sched.h>
#include <unistd.h>

#include "base/system.h"
#include "manager/launch/account.h"
#include "manager/launch/redaction.h"
#include "manager/launch/resolv_conf.h"
#include "manager/launch/trust.h"
#include "manager/sandboxes/spec.h"
#include "manager/state_dir.h"
#include "netns/links.h"
#include "netns/namespace.h"
#include "proxy/listen/unix_refusals.h"
#include "proxy/process/notices.h"

static bool setup(const json_t *runtime_env, struct launch_plan *plan,
                  struct environment *environment, struct error *error)
{
    struct range pool = sandbox_spec_pool(runtime_env);
    struct roots roots;
    bool loaded = roots_load(&roots, environment->arena, error);

    if (loaded) {
        roots_extend(&roots, span_of(json_get_string(runtime_env, "upstream_ca")));
        trust_setup(&roots, span_of(json_get_string(runtime_env, "ca")), &plan->mounts,
                    environment);
    }
    roots_free(&roots);
    resolv_conf_setup(&pool, &plan->mounts, environment->arena);
    state_dir_hide_logs(plan, environment);
    JSON_FOREACH (path, json_object_get(runtime_env, "private"))
        mount_plan_hide(&plan->mounts, environment->arena, json_string_value(path));
    const json_t *values = json_object_get(runtime_env, REDACTION_KEY);
    redaction_apply_to_environment(values, environment);
    plan->arguments =
        redaction_apply_to_arguments(values, plan->arguments, !plan->is_quiet, environment->arena);
    JSON_FOREACH (name, json_object_get(runtime_env, "private_env"))
        environment_remove(environment, json_string_value(name));
    const char *name;
    json_t *placeholder;
    json_object_foreach (json_object_get(runtime_env, "placeholders"), name, placeholder)
        environment_set(environment, name, json_string_value(placeholder));
    plan->mounts.runtime_directory = environment_get(environment, "XDG_RUNTIME_DIR");
    plan->environment = environment_finish(environment);
    return loaded;
}

/* The command's user namespaces do not own it, so the command can change nothing in there. */
static bool join(const json_t *runtime_env, struct error *error)
{
    const char *path = json_get_string(runtime_env, "netns");
    int fd = namespace_open(path, error);
    bool joined =
        fd >= 0 &&
        ((int64_t)namespace_number(fd) == json_get_integer(runtime_env, "inode") ||
         error_set(error, "%s is no longer the sandbox's namespace", path)) &&
        (setns(fd, CLONE_NEWNET) == 0 || error_system(error, "enter %s, which takes root", path));

    system_close(&fd);
    return joined;
}

static void print_notice(void *context, const char *line)
{
    (void)context;
    log_stderr("%s", line);
}

/* False if none waits. */
static bool print_refusal(int refusals, struct notices *notices)
{
    struct ipc_message report;
    struct explanation explanation;

    if (!ipc_receive(refusals, &report, NULL))
        return false;
    unix_refusal_explain(&report, &explanation);
    if (notices->print)
        notices_report(notices, VERDICT_DENY, &explanation);
    return true;
}

/* `refusals` is the SANDBOX_FD_UNIX_REFUSALS. The server sees nothing of those, so we print them.
 */
static struct exit_status supervise(struct launch *launch, int refusals, bool is_quiet)
{
    struct notices notices = {.print = is_quiet ? NULL : print_notice};

    launch_start(launch);
    /* A standard error that nobody reads must not keep signals from the command. */
    while (!launch_wait(launch, (struct pollfd){.fd = refusals, .events = POLLIN}) &&
           !launch_wait(launch, (struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}) &&
           print_refusal(refusals, &notices))
        ;
    launch_wait(launch, (struct pollfd){.fd = -1});
    struct exit_status exit_status = launch_end(launch);
    while (print_refusal(refusals, &notices))
        ;
    notices_free(&notices);
    return exit_status;
}

int exec_command(const json_t *runtime_env, const struct exec_options *options, struct error *error)
{
    struct launch_plan plan = {
        .arguments = options->command, .keeps_network = true, .is_quiet = options->is_quiet};
    const char *user = options->user;
    const char *device = json_get_string(json_object_get(runtime_env, "link"), "device");
    struct environment environment;
    struct arena arena = {0};
    struct sandbox_fds sandbox_fds = {0};
    struct launch *launch = NULL;
    struct exit_status exit_status = {.status = -1};

    environment_init(&environment, &arena,
                     span_is(span_of(device), LINK_GUEST_DEVICE) ? LINK_GATEWAY
                                                                 : address_loopback(AF_INET));
    if ((!user || account_find(user, &environment, &plan.account, error)) &&
        setup(runtime_env, &plan, &environment, error) &&
        mount_plan_scan_host(&plan.mounts, &options->shared_sockets, &arena, error) &&
        join(runtime_env, error) && (launch = launch_prepare(&plan, &arena, &sandbox_fds, error))) {
        exit_status = supervise(launch, sandbox_fds.items[0].fd, options->is_quiet);
        error_set(error, "the sandbox was killed");
    }
    sandbox_fds_close(&sandbox_fds);
    arena_free(&arena);
    if (exit_status.status >= 0)
        launch_reraise_sigint(exit_status);
    return exit_status.status;
}
