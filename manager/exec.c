#include "manager/exec.h"

#include <sched.h>
#include <unistd.h>

#include "base/system.h"
#include "manager/account.h"
#include "manager/naming.h"
#include "manager/notices.h"
#include "manager/redaction.h"
#include "manager/sandboxes/description.h"
#include "manager/state.h"
#include "manager/trust.h"
#include "netns/links.h"
#include "netns/namespace.h"
#include "proxy/unix_refusals.h"

static bool furnish(const json_t *kit, struct launch_plan *plan, struct environment *environment,
                    struct error *error)
{
    struct range pool = description_pool(kit);
    struct roots roots;
    bool loaded = roots_load(&roots, environment->arena, error);

    if (loaded) {
        roots_extend(&roots, span_of(member_text(kit, "upstream_ca")));
        trust_furnish(&roots, span_of(member_text(kit, "ca")), &plan->view, environment);
    }
    roots_free(&roots);
    naming_furnish(&pool, &plan->view, environment->arena);
    state_hide_logs(plan, environment);
    JSON_FOREACH (path, json_object_get(kit, "private"))
        view_hide(&plan->view, environment->arena, json_string_value(path));
    const json_t *values = json_object_get(kit, REDACTION_KEY);
    redaction_apply_to_environment(values, environment);
    plan->arguments =
        redaction_apply_to_arguments(values, plan->arguments, !plan->is_quiet, environment->arena);
    JSON_FOREACH (name, json_object_get(kit, "private_env"))
        environment_remove(environment, json_string_value(name));
    const char *name;
    json_t *placeholder;
    json_object_foreach (json_object_get(kit, "placeholders"), name, placeholder)
        environment_set(environment, name, json_string_value(placeholder));
    plan->view.runtime_directory = environment_get(environment, "XDG_RUNTIME_DIR");
    plan->environment = environment_finish(environment);
    return loaded;
}

/* The command's user namespaces do not own it, so the command can change nothing in there. */
static bool join(const json_t *kit, struct error *error)
{
    const char *path = member_text(kit, "netns");
    int fd = namespace_open(path, error);
    bool joined =
        fd >= 0 &&
        ((int64_t)namespace_number(fd) == member_number(kit, "inode") ||
         error_set(error, "%s is no longer the sandbox's namespace", path)) &&
        (setns(fd, CLONE_NEWNET) == 0 || error_system(error, "enter %s, which takes root", path));

    system_close(&fd);
    return joined;
}

static void print_notice(void *context, const char *line)
{
    (void)context;
    say("%s", line);
}

/* False if none waits. */
static bool print_refusal(int refusals, struct notices *notices)
{
    struct message report;
    struct explanation explanation;

    if (!channel_receive(refusals, &report, NULL))
        return false;
    unix_refusal_explain(&report, &explanation);
    if (notices->print)
        notices_report(notices, VERDICT_DENY, &explanation);
    return true;
}

/* `refusals` is the DOOR_UNIX_REFUSALS. The server sees nothing of those, so we print them. */
static struct ending supervise(struct launch *launch, int refusals, bool is_quiet)
{
    struct notices notices = {.print = is_quiet ? NULL : print_notice};

    launch_start(launch);
    /* A standard error that nobody reads must not keep signals from the command. */
    while (!launch_wait(launch, (struct pollfd){.fd = refusals, .events = POLLIN}) &&
           !launch_wait(launch, (struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}) &&
           print_refusal(refusals, &notices))
        ;
    launch_wait(launch, (struct pollfd){.fd = -1});
    struct ending ending = launch_end(launch);
    while (print_refusal(refusals, &notices))
        ;
    notices_free(&notices);
    return ending;
}

int exec_command(const json_t *kit, const struct exec_options *options, struct error *error)
{
    struct launch_plan plan = {
        .arguments = options->command, .keeps_network = true, .is_quiet = options->is_quiet};
    const char *user = options->user;
    const char *device = member_text(json_object_get(kit, "link"), "device");
    struct environment environment;
    struct arena arena = {0};
    struct doors doors = {0};
    struct launch *launch = NULL;
    struct ending ending = {.status = -1};

    environment_init(&environment, &arena,
                     span_is(span_of(device), LINK_GUEST_DEVICE) ? LINK_GATEWAY
                                                                 : address_loopback(AF_INET));
    if ((!user || account_find(user, &environment, &plan.account, error)) &&
        furnish(kit, &plan, &environment, error) &&
        view_survey(&plan.view, &options->shared_sockets, &arena, error) && join(kit, error) &&
        (launch = launch_prepare(&plan, &arena, &doors, error))) {
        ending = supervise(launch, doors.items[0].fd, options->is_quiet);
        error_set(error, "the sandbox was killed");
    }
    doors_close(&doors);
    arena_free(&arena);
    if (ending.status >= 0)
        launch_follow(ending);
    return ending.status;
}
