/* Inside the proxy's process: how every one begins and ends, whatever it serves in between. */
#pragma once

#include "manager/proxy_process.h"
#include "manager/proxy_user.h"
#include "proxy/io/loop.h"

struct proxy_state {
    const struct proxy_plan *plan;
    struct proxy_shared *shared;
    pid_t manager;
    struct proxy_user user;
    int channel, broker;          /* to the manager, and to the file broker */
    struct heartbeat *heartbeats; /* one for each worker, and then one for the first thread */
    size_t descriptors; /* that it has for traffic and for the sandbox fds of named sandboxes */
    struct chain chain;
};

/* The manager fills in all before `descriptors`. */
_Noreturn void proxy_main(struct proxy_state *proxy);

/* Once every thread and loop exists, and before any reads traffic. It tells the manager so. */
bool proxy_confine(struct proxy_state *proxy, struct error *error);
/* Once the workers are gone. Writes the `stop` record. */
void proxy_close_log(struct proxy_state *proxy);

/* Answers the request, if it has an id. `failure` is NULL if it was carried out. */
void proxy_reply(struct proxy_state *proxy, const struct ipc_message *request,
                 const struct error *failure);
/* Has the manager print a line. */
void proxy_print(void *proxy, const char *line);
/* A record of an event that puts the policy into force. */
struct record proxy_policy_record(enum event_kind event, const struct policy *policy);
