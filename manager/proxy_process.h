/* The manager's handle on the confined process that reads traffic and writes the log. */
#pragma once

#include "audit/file.h"
#include "base/channel.h"
#include "proxy/commons.h"
#include "rules/policy.h"

/* The closed list of what the two say. To stop the proxy at once, we close our side. */
enum proxy_message {
    PROXY_READY,
    PROXY_FAILED,    /* to start or to reload; with the text */
    PROXY_SAYS,      /* a line to print */
    PROXY_RELOAD,    /* with a descriptor of the policy's snapshot; answered by READY or FAILED */
    PROXY_NEW_LOG,   /* with its descriptor; value: its last line is torn */
    PROXY_NEW_ASIDE, /* value: which access_log; with its descriptor, or none */
    PROXY_DRAIN,

    /* A named sandbox arrives as its ledger, its doors, and then its description. */
    PROXY_LEDGER,  /* with its descriptor */
    PROXY_DOOR,    /* as doors_send() has it */
    PROXY_SANDBOX, /* value: the event to log; with a descriptor of JSON; answered */
    PROXY_DISMISS, /* value: the departure; with the name; answered */
};

enum departure {
    DEPARTURE_REMOVED,
    DEPARTURE_ENDED,
    DEPARTURE_FAILED,
    DEPARTURE_STOPPED
};

struct service;

/* The process gets a copy of all this by fork(). */
struct proxy_plan {
    struct commons *commons; /* with what is set before workers start, but the writer and budget */
    struct policy *policy;
    const struct log_file *log;
    const int *asides;      /* WRITER_ASIDES descriptors, which may be -1; or NULL */
    const char *command;    /* for the `start` record; may be NULL */
    const int *descriptors; /* all others are closed */
    size_t descriptor_count;
    size_t workers;

    /* Its life's work, from service_confine() to service_close(). False if it cannot begin. */
    bool (*work)(struct service *service, const void *job, struct error *error);
    const void *job;
};

struct proxy_process {
    pid_t pid;
    int channel; /* -1 while there is no process */
};

/* Returns once it is confined and its `start` record has been written. It dies with us. */
bool proxy_start(struct proxy_process *process, const struct proxy_plan *plan, struct error *error);
/* When its channel is readable: prints what it has to say. False if it has gone. */
bool proxy_print_line(struct proxy_process *process);
/* Sends the message, with a descriptor of `content` unless that is NULL, and awaits PROXY_READY. */
bool proxy_ask(struct proxy_process *process, const struct message *message,
               const struct span *content, struct error *error);
/* Lets it finish the log, and prints its last words. False if it had failed. */
bool proxy_stop(struct proxy_process *process, struct error *error);
