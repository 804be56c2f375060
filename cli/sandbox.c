#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/help.h"
#include "cli/request.h"
#include "cli/sandbox_help.h"
#include "cli/sandbox_output.h"
#include "manager/account.h"
#include "manager/control.h"
#include "manager/exec.h"
#include "manager/redaction.h"
#include "netns/launch.h"

struct order {
    const char *control, *user, *format;
    json_t *request;
    char **command;
    struct paths shared_sockets;
};

struct verb {
    const char *name, *command;
    const char *operands[3]; /* the request's keys for them */
    bool takes_policy;
    struct flag flags[6];
};

#define CONTROL                                \
    {                                          \
        .name = "--control", .form = FLAG_ONCE \
    }
#define LABEL                                    \
    {                                            \
        .name = "--label", .form = FLAG_REPEATED \
    }

static const struct verb VERBS[] = {
    {.name = "create",
     .command = "create",
     .operands = {"name"},
     .takes_policy = true,
     .flags = {CONTROL,
               LABEL,
               {.name = "--link", .form = FLAG_ONCE},
               {.name = "--user", .form = FLAG_ONCE}}},
    {.name = "attach",
     .command = "attach",
     .operands = {"name"},
     .takes_policy = true,
     .flags = {CONTROL,
               LABEL,
               {.name = "--pid", .form = FLAG_ONCE},
               {.name = "--netns", .form = FLAG_ONCE},
               {.name = "--inbound", .form = FLAG_REPEATED}}},
    {.name = "exec",
     .command = "env",
     .operands = {"name"},
     .takes_policy = false,
     .flags = {CONTROL,
               {.name = "--user", .form = FLAG_ONCE},
               {.name = "--share-socket", .form = FLAG_REPEATED}}},
    {.name = "env",
     .command = "env",
     .operands = {"name"},
     .takes_policy = false,
     .flags = {CONTROL, {.name = "--format", .form = FLAG_ONCE}}},
    {.name = "list",
     .command = "list",
     .operands = {NULL},
     .takes_policy = false,
     .flags = {CONTROL, {.name = "--json", .form = FLAG_SWITCH}}},
    {.name = "allow",
     .command = "allow",
     .operands = {"name", "rule"},
     .takes_policy = false,
     .flags = {CONTROL, {.name = "--for", .form = FLAG_ONCE}}},
    {.name = "remove",
     .command = "remove",
     .operands = {"name"},
     .takes_policy = false,
     .flags = {CONTROL}},
};

static bool is(const struct verb *verb, const char *name)
{
    return strcmp(verb->name, name) == 0;
}

static bool take_flag(struct order *order, struct span flag, const char *value, struct error *error)
{
    uint64_t pid = 0;

    if (span_is(flag, "--label"))
        return request_add_label(order->request, value, error);
    if (span_is(flag, "--inbound"))
        return request_add_inbound(order->request, value, error);
    if (span_is(flag, "--pid") && (!span_to_number(span_of(value), INT_MAX, &pid) || !pid))
        return error_set(error, "--pid %s: expected a process's number; is the container running?",
                         value);
    if (span_is(flag, "--format") && !output_check_format(value, error))
        return false;

    if (span_is(flag, "--pid"))
        member_set_number(order->request, "pid", (int64_t)pid);
    else if (span_is(flag, "--control"))
        order->control = value;
    else if (span_is(flag, "--user"))
        order->user = value;
    else if (span_is(flag, "--format") || span_is(flag, "--json"))
        order->format = value ? value : "json";
    else
        member_set_text(order->request, span_after(flag, 2).data, value);
    return true;
}

/* Returns FLAGS_END, FLAGS_HELP or FLAGS_ERROR. */
static int read_arguments(const struct verb *verb, struct flags *flags, struct order *order,
                          struct error *error)
{
    const char *const *operand = verb->operands;
    int flag;

    while (!order->command && (flag = flags_next(flags, error)) != FLAGS_END) {
        if (flag == FLAGS_HELP || flag == FLAGS_ERROR)
            return flag;
        if (flag != FLAGS_OPERAND && strcmp(verb->flags[flag].name, "--share-socket") == 0) {
            paths_add(&order->shared_sockets, flags->arena, flags->value);
        } else if (flag != FLAGS_OPERAND) {
            if (!take_flag(order, span_of(verb->flags[flag].name), flags->value, error))
                return FLAGS_ERROR;
        } else if (*operand) {
            member_set_text(order->request, *operand++, flags->value);
        } else if (is(verb, "exec")) {
            order->command = flags->rest - 1;
        } else {
            error_set(error, "unexpected \"%s\"; see postern sandbox %s --help", flags->value,
                      verb->name);
            return FLAGS_ERROR;
        }
    }
    if (*operand)
        error_set(error, "sandbox %s needs a %s; see postern sandbox %s --help", verb->name,
                  *operand, verb->name);
    else if (is(verb, "exec") && !order->command)
        error_set(error, "no command to run; put it after --");
    else if (is(verb, "attach") &&
             !json_object_get(order->request, "pid") == !json_object_get(order->request, "netns"))
        error_set(error, "sandbox attach needs either --pid or --netns");
    else if (request_add_policy(order->request, &flags->policy, error))
        return FLAGS_END;
    return FLAGS_ERROR;
}

/* Adds what only the caller's side can look up. */
static bool complete(const struct verb *verb, const struct order *order, struct arena *arena,
                     struct error *error)
{
    json_t *request = order->request;
    const char *path = member_text(request, "netns");
    const struct account *account = NULL;

    if (is(verb, "create") && order->user) {
        if (!account_find(order->user, &(struct environment){.arena = arena}, &account, error))
            return false;
        member_set_number(request, "uid", account ? account->uid : geteuid());
    }
    if (!is(verb, "attach"))
        return true;
    return path ? request_add_namespace(request, arena_text(arena, path), error)
                : request_add_process(request, (pid_t)member_number(request, "pid"), error);
}

/* Returns the exit status, or -1 with the error set. */
static int carry_out(const struct verb *verb, const struct order *order, struct arena *arena,
                     struct error *error)
{
    json_t *answer = complete(verb, order, arena, error)
                         ? control_ask(order->control, json_incref(order->request), error)
                         : NULL;
    int status = answer ? EXIT_SUCCESS : -1;

    control_print_warnings(answer);
    if (!is(verb, "exec"))
        json_object_del(answer, REDACTION_KEY);
    if (is(verb, "env"))
        output_kit(answer, order->format);
    else if (answer && is(verb, "create"))
        puts(member_text(json_object_get(answer, "sandbox"), "netns"));
    else if (answer && is(verb, "list"))
        output_list(json_object_get(answer, "sandboxes"), order->format != NULL);
    else if (answer && is(verb, "exec"))
        status = exec_command(answer,
                              &(struct exec_options){.command = order->command,
                                                     .user = order->user,
                                                     .shared_sockets = order->shared_sockets},
                              error);
    json_decref(answer);
    return status;
}

int command_sandbox(char **arguments)
{
    const char *names[COUNT(VERBS) + 1] = {0};
    const struct verb *verb = NULL;
    struct error error;

    for (size_t i = 0; i < COUNT(VERBS); i++) {
        names[i] = VERBS[i].name;
        if (arguments[0] && is(&VERBS[i], arguments[0]))
            verb = &VERBS[i];
    }
    if (!verb)
        return help_without_verb(arguments[0], names, SANDBOX_HELP);

    struct arena arena = {0};
    struct flags flags = {.rest = arguments + 1,
                          .own = verb->flags,
                          .arena = &arena,
                          .takes_no_policy = !verb->takes_policy};
    struct order order = {.request = control_request(verb->command, NULL)};
    int read = read_arguments(verb, &flags, &order, &error);
    int status = read == FLAGS_END ? carry_out(verb, &order, &arena, &error) : -1;
    if (read == FLAGS_HELP) {
        sandbox_print_help(verb->name, verb->takes_policy);
        status = EXIT_SUCCESS;
    } else if (status < 0) {
        if (read == FLAGS_ERROR && is(verb, "env"))
            output_kit(NULL, "podman");
        say("%s", error.text);
        status = is(verb, "exec")      ? EXIT_POSTERN_FAILED
                 : read == FLAGS_ERROR ? EXIT_USAGE
                                       : EXIT_FAILURE;
    }
    json_decref(order.request);
    arena_free(&arena);
    return status;
}
