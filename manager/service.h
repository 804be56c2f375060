/* Inside the proxy's process: how every one begins and ends, whatever it serves in between. */
#pragma once

#include "manager/proxy_process.h"
#include "proxy/io/loop.h"

struct service {
    const struct proxy_plan *plan;
    struct commons *commons;
    int channel;
    size_t descriptors; /* that it has for traffic and for the doors of named sandboxes */
    struct chain chain;
};

_Noreturn void service_main(const struct proxy_plan *plan, int channel);

/* Once every thread and loop exists, and before any reads traffic. It tells the manager so. */
bool service_confine(struct service *service, struct error *error);
/* Once the workers are gone. Writes the `stop` record. */
void service_close(struct service *service);

/* Has the manager print a line. */
void service_say(void *service, const char *line);
/* A record of an event that puts the policy into force. */
struct record service_policy_record(enum event_kind event, const struct policy *policy);
