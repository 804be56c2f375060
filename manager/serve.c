#include "manager/serve.h"

#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/system.h"
#include "manager/control/commands.h"
#include "manager/control/socket.h"
#include "manager/launch/trust.h"
#include "manager/squid_files.h"
#include "manager/state_dir.h"
#include "proxy/process/control.h"
#include "rules/squid/config.h"

/* Milliseconds between looks at the log's path, and between starts of a proxy that keeps dying. */
enum {
    TICK = 500
};
enum {
    DEFAULT_PORT = 3128
};

struct serve_state {
    const struct serve_options *options;
    struct arena arena;
    struct policy *policy;
    struct roots roots;
    struct ca_source ca_source;
    struct signer signer;
    struct error no_ca; /* why there is no signer */
    struct manager_counters *manager_counters;
    const char *state; /* absolute; NULL if there is none */

    const char *log_path;
    struct access_logs access_logs;
    struct log_file log;
    bool log_is_pending;        /* the proxy still writes to the file before it */
    struct endpoint *endpoints; /* the listeners', and then the metrics' */
    int *listeners;
    size_t listener_count;
    bool has_listen_flag;
    int metrics_listener; /* the last of them, or -1 */
    const char *control_path;
    int control, signals;

    struct proxy_process proxy;
    struct sandbox_set set;
    struct runtime_env runtime_env;
    int64_t last_start;
    bool is_draining;
    int64_t drain_deadline;
    struct error last_complaint;
};

/* Tells systemd, if it is listening. */
static void notify(const char *news)
{
    const char *path = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = path ? strlen(path) : 0;

    if (!length || length >= sizeof(address.sun_path))
        return;
    memcpy(address.sun_path, path, length);
    if (path[0] == '@')
        address.sun_path[0] = '\0';
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    sendto(fd, news, strlen(news), MSG_DONTWAIT, (struct sockaddr *)&address,
           (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length));
    system_close(&fd);
}

/* For what is tried again and again. */
static void complain(struct serve_state *server, const struct error *error)
{
    if (strcmp(server->last_complaint.text, error->text) != 0)
        log_stderr("%s", error->text);
    server->last_complaint = *error;
}

static void warn_about(struct policy *policy, const struct serve_options *options)
{
    char text[ENDPOINT_TEXT];

    for (size_t i = 0; !policy->client_count && !policy->squid && i < options->listener_count; i++)
        if (!address_is_loopback(&options->listeners[i].address))
            policy_warn(policy, endpoint_format(&options->listeners[i], text),
                        "anyone who can reach this address may use the proxy; list who may under "
                        "\"clients\"");
    for (size_t i = 0; i < policy->warnings.count; i++)
        log_stderr("warning: %.*s", SPAN_ARGS(policy->warnings.items[i]));
    for (size_t i = 0; i < policy->notes.count; i++)
        log_stderr("%s", policy->notes.items[i].data);
}

static bool can_enforce(const struct serve_state *server, const struct policy *policy,
                        struct error *error)
{
    return !policy->inspects || server->signer.pid || error_set(error, NO_CA, server->no_ca.text);
}

static bool suits_listeners(const struct serve_state *server, const struct policy *policy,
                            struct error *error)
{
    const struct serve_options *options = server->options;

    for (size_t i = 0; policy->squid && server->has_listen_flag && i < options->listener_count; i++)
        if (!squid_check_port(policy->squid, options->listeners[i].port, error))
            return false;
    return true;
}

/* A policy that inspects nothing needs no CA, and with `--audit` it needs no state at all. */
static bool open_state(struct serve_state *server, struct error *error)
{
    const struct serve_options *options = server->options;
    const struct policy *policy = server->policy;
    char directory[PATH_MAX];
    bool found = state_dir_find(options->state, directory, &server->no_ca);

    if (found)
        server->state = realpath(directory, arena_new(&server->arena, PATH_MAX));
    server->ca_source.state_directory = found ? arena_text(&server->arena, directory) : NULL;
    if (policy->ca_certificate_file) {
        server->ca_source.certificate_file =
            arena_text(&server->arena, policy->ca_certificate_file);
        server->ca_source.key_file = arena_text(&server->arena, policy->ca_key_file);
        if (!signer_start(&server->signer, &server->ca_source, error))
            return error_append(error, " (in the tls-cert or tls-key of http_port)");
    } else if (found) {
        signer_start(&server->signer, &server->ca_source, &server->no_ca);
    }
    if (!found && !options->audit) {
        *error = server->no_ca;
        return false;
    }
    server->log_path =
        options->audit ? options->audit : arena_format(&server->arena, "%s/audit.jsonl", directory);
    return can_enforce(server, server->policy, error) &&
           roots_load(&server->roots, &server->arena, error);
}

static bool open_listeners(struct serve_state *server, struct error *error)
{
    const struct serve_options *options = server->options;
    size_t count = options->listener_count + (options->metrics.port != 0);
    char text[ENDPOINT_TEXT];

    server->endpoints = arena_new(&server->arena, count * sizeof(struct endpoint));
    server->listeners = arena_new(&server->arena, count * sizeof(int));
    for (size_t i = 0; i < count; i++) {
        server->endpoints[i] =
            i < options->listener_count ? options->listeners[i] : options->metrics;
        server->listeners[i] = endpoint_listen(&server->endpoints[i], SOCK_STREAM);
        if (server->listeners[i] < 0)
            return error_system(error, "listen on %s",
                                endpoint_format(&server->endpoints[i], text));
        server->metrics_listener = i < options->listener_count ? -1 : server->listeners[i];
        server->listener_count++;
    }
    return true;
}

static bool open_control(struct serve_state *server, struct error *error)
{
    const char *given = server->options->control;

    server->control_path =
        given ? given : control_default_path(arena_new(&server->arena, CONTROL_MAX_PATH));
    server->control = control_listen(server->control_path, error);
    if (server->control < 0 && !given)
        log_stderr("warning: %s; reload with SIGHUP, or use --control", error->text);
    return server->control >= 0 || !given;
}

static bool reopen_log(struct serve_state *server, struct error *error)
{
    struct log_file log;

    if (!log_open(&log, server->log_path, NULL, error)) {
        log_close(&log);
        return false;
    }
    log.is_new = false; /* or closing it later could remove its successor */
    log_close(&server->log);
    server->log = log;
    return true;
}

static bool replace_dead_signer(struct serve_state *server, struct error *error)
{
    struct signer next;

    if (!signer_has_died(&server->signer))
        return true;
    if (!signer_start(&next, &server->ca_source, error))
        return false;
    signer_stop(&server->signer);
    server->signer = next;
    server->runtime_env.is_written = false; /* the CA's files may have been replaced */
    return true;
}

static bool start_proxy(struct serve_state *server, struct error *error)
{
    server->last_start = system_now();
    if (!replace_dead_signer(server, error))
        return false;

    const struct serve_options *options = server->options;
    char instance[INSTANCE_TEXT];
    struct identity identity = {.sandbox = "postern", .instance = record_new_instance(instance)};
    struct proxy_shared shared = {.identity = &identity,
                                  .signer = signer_channel(&server->signer),
                                  .roots = buffer_span(&server->roots.pem),
                                  .listeners = server->endpoints,
                                  .listener_count = server->listener_count,
                                  .usage_table = {.lock = PTHREAD_MUTEX_INITIALIZER},
                                  .denials = {.lock = PTHREAD_MUTEX_INITIALIZER}};
    struct serve_job job = {.listeners = server->listeners,
                            .listener_count = options->listener_count,
                            .metrics_listener = server->metrics_listener,
                            .manager_counters = server->manager_counters,
                            .sources = &options->sources};
    struct proxy_plan plan = {.shared = &shared,
                              .policy = server->policy,
                              .log = &server->log,
                              .access_logs = server->access_logs.fds,
                              .descriptors = server->listeners,
                              .descriptor_count = server->listener_count,
                              .workers = options->workers,
                              .work = proxy_serve_loop,
                              .job = &job};

    server->log_is_pending = false;
    access_logs_follow(&server->access_logs, server->policy, &server->proxy);
    /* A proxy that died may have left a torn line. */
    return reopen_log(server, error) && proxy_start(&server->proxy, &plan, error);
}

static bool pass_log(struct serve_state *server, struct error *error)
{
    struct ipc_message message = {.kind = PROXY_NEW_LOG, .value = server->log.is_torn};

    server->log_is_pending =
        !proxy_ask_with_descriptor(&server->proxy, &message, server->log.fd, error);
    return !server->log_is_pending ||
           error_append(error, " (the log stays in its old file for now)");
}

static void follow_rotation(struct serve_state *server)
{
    struct error error;

    if (server->proxy.channel < 0)
        return;
    access_logs_follow(&server->access_logs, server->policy, &server->proxy);
    bool has_moved = !log_is_in_place(&server->log);
    if ((has_moved && !reopen_log(server, &error)) ||
        ((has_moved || server->log_is_pending) && !pass_log(server, &error)))
        complain(server, &error);
}

static bool replace_policy(struct serve_state *server, struct error *error)
{
    struct snapshot snapshot = {0};
    struct policy_sources sources = server->options->sources;

    sources.snapshot = &snapshot;
    struct policy *policy = policy_load(&sources, error);
    struct span files = buffer_span(&snapshot.files);
    bool replaced =
        policy && squid_check_reload(server->policy, policy, &server->signer, error) &&
        suits_listeners(server, policy, error) && can_enforce(server, policy, error) &&
        (server->proxy.channel < 0 ||
         proxy_ask(&server->proxy, &(struct ipc_message){.kind = PROXY_RELOAD}, &files, error));
    buffer_free(&snapshot.files);
    policy_unref(replaced ? server->policy : policy);
    if (!replaced) {
        error_append(error, " (the old policy stays)");
        log_stderr("%s", error->text);
        return false;
    }
    server->policy = policy;
    server->proxy.drain_time = policy->timeouts[TIMEOUT_DRAIN];
    server->runtime_env.is_written = false;
    follow_rotation(server);
    warn_about(policy, server->options);
    log_stderr("reloaded the policy, whose digest is %s", policy->sha256);
    return true;
}

/* `warnings`, a list for those of the sandboxes' policies, may be NULL. */
static bool reload(struct serve_state *server, json_t *warnings, struct error *error)
{
    bool reloaded = replace_policy(server, error) &&
                    sandbox_set_reload(&server->set, server->policy, warnings, error);

    (*(reloaded ? &server->manager_counters->reloads
                : &server->manager_counters->failed_reloads))++;
    return reloaded;
}

static bool take_command(void *context, json_t *request, json_t *answer, struct error *error)
{
    struct serve_state *server = context;

    follow_rotation(server);
    if (strcmp(json_get_string(request, "command"), "reload") != 0)
        return server->policy->squid
                   ? error_set(
                         error,
                         "a server with a squid.conf only reloads; sandboxes need a YAML policy")
                   : control_dispatch(&server->set, &server->runtime_env, request, answer, error);

    json_t *warnings = json_ensure_array(answer, "warnings");
    if (!json_check_members(
            request,
            (struct json_member[]){{.key = "command", .type = MEMBER_STRING}, {.key = NULL}},
            error) ||
        !reload(server, warnings, error))
        return false;
    for (size_t i = 0; i < server->policy->warnings.count; i++)
        json_array_insert_new(warnings, i, json_new_string(server->policy->warnings.items[i].data));
    json_set_string(answer, "policy_sha256", server->policy->sha256);
    return true;
}

static void close_listeners(struct serve_state *server)
{
    for (size_t i = 0; i < server->listener_count; i++)
        system_close(&server->listeners[i]);
    if (server->control >= 0)
        unlink(server->control_path);
    system_close(&server->control);
    sandbox_set_close(&server->set);
}

/* False if the server must stop at once. */
static bool take_signal(struct serve_state *server)
{
    struct signalfd_siginfo signal = {0};
    struct error error;

    if (read(server->signals, &signal, sizeof(signal)) != sizeof(signal))
        return true;
    if (signal.ssi_signo == SIGHUP && !server->is_draining)
        reload(server, NULL, &error);
    if (signal.ssi_signo != SIGTERM && signal.ssi_signo != SIGINT)
        return true;
    if (server->is_draining || server->proxy.channel < 0)
        return false;
    server->is_draining = true;
    server->drain_deadline = system_now() + server->proxy.drain_time;
    notify("STOPPING=1");
    close_listeners(server);
    return proxy_drain(&server->proxy);
}

/* Meanwhile, new connections wait in the listeners' queues. */
static void revive(struct serve_state *server)
{
    struct error error;

    if (server->proxy.channel >= 0 || system_now() < server->last_start + TICK)
        return;
    if (!start_proxy(server, &error)) {
        complain(server, &error);
        return;
    }
    server->last_complaint = (struct error){0};
    sandbox_set_poll(&server->set, true);
}

/* Milliseconds until there is something to do. */
static int time_to_wait(const struct serve_state *server)
{
    int64_t time = server->is_draining ? server->drain_deadline - system_now()
                                       : sandbox_set_next_timeout(&server->set);

    return time < 0 ? 0 : time < TICK ? (int)time : TICK;
}

/* False if it has gone, or was hung. A request may have taken what poll() saw, so it asks again. */
static bool attend_to_proxy(struct proxy_process *proxy)
{
    bool has_message = poll(&(struct pollfd){.fd = proxy->channel, .events = POLLIN}, 1, 0) > 0;

    return proxy->channel < 0 ||
           ((!has_message || proxy_read_message(proxy)) && proxy_check(proxy));
}

static bool supervise(struct serve_state *server, struct error *error)
{
    while (!server->is_draining || system_now() < server->drain_deadline) {
        struct pollfd waits[] = {{.fd = server->signals, .events = POLLIN},
                                 {.fd = server->proxy.channel, .events = POLLIN},
                                 {.fd = server->control, .events = POLLIN},
                                 {.fd = server->set.context.changes, .events = POLLIN}};
        poll(waits, COUNT(waits), time_to_wait(server));
        follow_rotation(server);
        if (!attend_to_proxy(&server->proxy)) {
            if (server->is_draining)
                break;
            if (proxy_stop(&server->proxy, error))
                error_set(error, "the proxy ended");
            log_stderr("%s; starting another", error->text);
            server->manager_counters->restarts++;
            sandbox_set_proxy_lost(&server->set);
        } else if (waits[0].revents && !take_signal(server)) {
            break;
        } else if (waits[2].revents && server->control >= 0) {
            control_answer(server->control, take_command, server);
        }
        revive(server);
        sandbox_set_poll(&server->set, false);
    }
    return server->proxy.channel < 0 || proxy_stop(&server->proxy, error);
}

static bool open_set(struct serve_state *server, struct error *error)
{
    struct sandbox_context context = {
        .proxy = &server->proxy,
        .policy = server->policy,
        .no_ca = server->signer.pid && server->state ? NULL : &server->no_ca};

    server->runtime_env = (struct runtime_env){.roots = &server->roots,
                                               .ca = &server->signer.certificate,
                                               .log = server->log_path,
                                               .control = server->control_path};
    if (!sandbox_set_init(&server->set, server->state, context, error))
        return false;
    if (!server->policy->squid)
        sandbox_set_restore(&server->set);
    return true;
}

static bool begin(struct serve_state *server, struct error *error)
{
    char text[ENDPOINT_TEXT];
    sigset_t all;

    log_set_append(STDERR_FILENO); /* it may be the same file as a log */
    warn_about(server->policy, server->options);
    server->manager_counters = mmap(NULL, sizeof(struct manager_counters), PROT_READ | PROT_WRITE,
                                    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    signal(SIGCHLD, SIG_DFL);
    server->signals = signalfd(-1, &all, SFD_CLOEXEC);
    if (server->manager_counters == MAP_FAILED || server->signals < 0)
        return error_system(error, "start");
    if (!open_listeners(server, error) || !open_state(server, error) ||
        !open_control(server, error) || !start_proxy(server, error) || !open_set(server, error))
        return false;
    for (size_t i = 0; i < server->options->listener_count; i++)
        log_stderr("listening on %s", endpoint_format(&server->endpoints[i], text));
    notify("READY=1");
    if (server->options->ready)
        ipc_send_value(server->options->ready, 0, 0);
    return true;
}

static size_t count_cores(void)
{
    cpu_set_t cores;
    int count = sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : 1;

    return count < SERVE_MAX_WORKERS ? (size_t)count : SERVE_MAX_WORKERS;
}

static void fill_in_defaults(struct serve_options *options, struct serve_state *server)
{
    if (!options->workers)
        options->workers = count_cores();
    if (!options->listener_count)
        options->listener_count =
            squid_listeners(server->policy, &server->arena, &options->listeners);
    if (!options->listener_count)
        *ARENA_PUSH(&server->arena, options->listeners, options->listener_count) =
            (struct endpoint){.address = address_loopback(AF_INET), .port = DEFAULT_PORT};
}

enum serve_result serve(const struct serve_options *given, struct error *error)
{
    struct serve_options options = *given;
    struct serve_state server = {.options = &options,
                                 .log = {.fd = -1, .directory = -1},
                                 .has_listen_flag = given->listener_count > 0,
                                 .control = -1,
                                 .signals = -1,
                                 .proxy = {.channel = -1},
                                 .set = {.context.changes = -1, .lock = -1}};

    if (!(server.policy = policy_load(&options.sources, error)))
        return SERVE_BAD_POLICY;
    if (!suits_listeners(&server, server.policy, error)) {
        policy_unref(server.policy);
        return SERVE_BAD_POLICY;
    }
    fill_in_defaults(&options, &server);
    access_logs_init(&server.access_logs);
    bool served = begin(&server, error) && supervise(&server, error);
    close_listeners(&server);
    system_close(&server.signals);
    log_close(&server.log);
    access_logs_close(&server.access_logs);
    signer_stop(&server.signer);
    roots_free(&server.roots);
    policy_unref(server.policy);
    arena_free(&server.arena);
    return served ? SERVE_STOPPED : SERVE_FAILED;
}
