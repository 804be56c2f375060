#include "manager/serve/supervisor.h"

#include "base/system.h"
#include "manager/serve/rotation.h"

enum {
    RESTART_INTERVAL = 500 /* milliseconds */
};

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

bool supervisor_start_proxy(struct serve_state *server, struct error *error)
{
    server->last_start = system_now();
    if (!replace_dead_signer(server, error) || !rotation_open_logs(server, error))
        return false;

    const struct serve_options *options = server->options;
    char instance[INSTANCE_TEXT];
    struct identity identity = {.sandbox = "postern", .instance = record_new_instance(instance)};
    struct proxy_plan plan = {
        .identity = &identity,
        .policy = server->policy,
        .log = &server->log,
        .signer = signer_channel(&server->signer),
        .roots = buffer_span(&server->roots.pem),
        .workers = options->workers,
        .own_endpoints = server->endpoints,
        .own_endpoint_count = server->listener_count,
        .metrics_listener = options->metrics.port ? server->listeners[options->listener_count] : -1,
        .listeners = server->listeners,
        .listener_count = options->listener_count,
        .access_logs = server->access_logs.fds,
        .manager_counters = server->manager_counters,
        .sources = &options->sources};

    return proxy_start(&server->proxy, &plan, error);
}

void supervisor_proxy_lost(struct serve_state *server)
{
    bool was_starting = server->proxy.is_starting;
    struct error error;

    if (proxy_stop(&server->proxy, &error))
        error_set(&error, "the proxy ended");
    if (was_starting) {
        serve_report_once(&server->start_error, &error);
        return;
    }
    log_stderr("%s; starting another", error.text);
    server->start_error = server->rotation_error = (struct error){0};
    server->manager_counters->restarts++;
    sandbox_set_proxy_lost(&server->set);
}

void supervisor_restart_proxy(struct serve_state *server)
{
    struct error error;

    if (server->proxy.channel >= 0 || system_now() < server->last_start + RESTART_INTERVAL)
        return;
    if (supervisor_start_proxy(server, &error))
        sandbox_set_poll(&server->set, true);
    else
        serve_report_once(&server->start_error, &error);
}
