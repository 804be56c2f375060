#include "manager/serve/rotation.h"

#include "base/system.h"

enum {
    CHECK_INTERVAL = 250 /* milliseconds */
};

static bool reopen_log(struct serve_state *server, struct error *error)
{
    struct log_file log;

    if (!log_open(&log, server->log_path, NULL, error)) {
        log_close(&log);
        return false;
    }
    log.is_new = false; /* or else log_close() might delete a later file at the same path */
    log_close(&server->log);
    server->log = log;
    return true;
}

bool rotation_open_logs(struct serve_state *server, struct error *error)
{
    server->log_is_pending = false;
    access_logs_follow(&server->access_logs, server->policy, &server->proxy);
    /* Opening the log again finds out whether a proxy that died has left a torn line. */
    return reopen_log(server, error);
}

static void on_log_sent(void *context, const struct error *failure)
{
    struct serve_state *server = context;

    server->log_is_pending = failure != NULL;
    if (!failure)
        return;
    struct error error = *failure;
    error_append(&error, " (the log stays in its old file for now)");
    serve_report_once(&server->rotation_error, &error);
}

void rotation_poll(struct serve_state *server, bool now)
{
    struct error error;

    if (server->proxy.channel < 0 || proxy_is_busy(&server->proxy) ||
        (!now && system_now() < server->next_rotation_check))
        return;
    server->next_rotation_check = system_now() + CHECK_INTERVAL;
    access_logs_follow(&server->access_logs, server->policy, &server->proxy);
    bool has_moved = !log_is_in_place(&server->log);
    if (has_moved && !reopen_log(server, &error))
        serve_report_once(&server->rotation_error, &error);
    else if (has_moved || server->log_is_pending)
        proxy_call(&server->proxy,
                   (struct ipc_message){.kind = PROXY_NEW_LOG, .value = server->log.is_torn},
                   server->log.fd, (struct proxy_callback){.run = on_log_sent, .context = server});
}
