/* Inside the proxy's process: how every one begins and ends, whatever it serves in between. */
#pragma once

#include "manager/proxy_process.h"
#include "manager/proxy_user.h"
#include "proxy/io/loop.h"

struct service {
    const struct proxy_plan *plan;
    struct commons *commons;
    pid_t manager;
    struct proxy_user user;
    int channel, broker;          /* to the manager, and to the file broker */
    struct heartbeat *heartbeats; /* one for each worker, and then one for the first thread */
    size_t descriptors;           /* that it has for traffic and for the doors of named sandboxes */
    struct chain chain;
};

/* The manager fills in all before `descriptors`. */
_Noreturn void service_main(struct service *service);

/* Once every thread and loop exists, and before any reads traffic. It tells the manager so. */
bool service_confine(struct service *service, struct error *error);
/* Once the workers are gone. Writes the `stop` record. */
void service_close(struct service *service);

/* Answers the request, if it has an id. `failure` is NULL if it was carried out. */
void service_answer(struct service *service, const struct message *request,
                    const struct error *failure);
/* Has the manager print a line. */
void service_say(void *service, const char *line);
/* A record of an event that puts the policy into force. */
struct record service_policy_record(enum event_kind event, const struct policy *policy);
