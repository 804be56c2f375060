/* The manager's handle on the confined process that reads traffic and writes the log. */
#pragma once

#include "audit/file.h"
#include "base/ipc.h"
#include "manager/watchdog.h"
#include "proxy/process/shared.h"
#include "rules/policy.h"

/*
 * The closed list of what the two say. A request with an id is answered once, by READY or FAILED
 * with that id; the start is answered with id 0. To stop the proxy at once, we close our side.
 */
enum proxy_message {
    PROXY_READY,
    PROXY_FAILED,         /* with the text */
    PROXY_PRINT,          /* a line to print */
    PROXY_RELOAD,         /* with a descriptor of the policy's snapshot; answered */
    PROXY_NEW_LOG,        /* with its descriptor; value: its last line is torn; answered */
    PROXY_NEW_ACCESS_LOG, /* value: which access_log; with its descriptor, or none; answered */
    PROXY_DRAIN,

    /* A named sandbox arrives as its state file, its sandbox fds, and its spec; one answer covers
     * all.
     */
    PROXY_STATE_FILE,     /* with its descriptor */
    PROXY_SANDBOX_FD,     /* as sandbox_fds_send() has it */
    PROXY_SANDBOX,        /* value: the event to log; with a descriptor of JSON; answered */
    PROXY_REMOVE_SANDBOX, /* value: the close reason; with the name; answered */
};

enum close_reason {
    CLOSE_REMOVED,
    CLOSE_ENDED,
    CLOSE_FAILED,
    CLOSE_STOPPED
};

struct proxy_state;

/* The process gets a copy of all this by fork(). */
struct proxy_plan {
    struct proxy_shared
        *shared; /* with what is set before workers start, but the writer and budget */
    struct policy *policy;
    const struct log_file *log;
    const int *access_logs; /* WRITER_ACCESS_LOGS descriptors, which may be -1; or NULL */
    const char *command;    /* for the `start` record; may be NULL */
    const int *descriptors; /* all others are closed */
    size_t descriptor_count;
    size_t workers;

    /* Its life's work, from proxy_confine() to proxy_close_log(). False if it cannot begin. */
    bool (*work)(struct proxy_state *proxy, const void *job, struct error *error);
    const void *job;
};

struct proxy_process {
    pid_t pid, broker;
    int channel;      /* -1 while there is no process */
    unsigned last_id; /* of a request */
    int drain_time;   /* milliseconds that a request may still take once we are told to stop */
    int64_t deadline; /* for answers while it starts or drains, in the watchdog's time */
    struct watchdog watchdog;
    const char *how_hung; /* if we have killed it */
};

/* Returns once it is confined and its `start` record has been written. It dies with us. */
bool proxy_start(struct proxy_process *process, const struct proxy_plan *plan, struct error *error);
/* When its channel is readable: prints what it has to say. False if it has gone. */
bool proxy_read_message(struct proxy_process *process);
/* To be called at least twice a second. False if it is hung; it has then been killed. */
bool proxy_check(struct proxy_process *process);
/*
 * Sends the message, with a descriptor of `content` unless that is NULL, and awaits the answer for
 * as long as the proxy is not hung.
 */
bool proxy_ask(struct proxy_process *process, const struct ipc_message *message,
               const struct span *content, struct error *error);
/* The same with a copy of `fd`, which is -1 for none. */
bool proxy_ask_with_descriptor(struct proxy_process *process, const struct ipc_message *message,
                               int fd, struct error *error);
/* Has it stop accepting, and end once what is under way has. False if it has gone. */
bool proxy_drain(struct proxy_process *process);
/* Lets it finish the log, and prints its last words. False if it had failed. */
bool proxy_stop(struct proxy_process *process, struct error *error);
