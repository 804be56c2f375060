/*
 * The single decision point. Nothing is dialled for a request until gate_authorize() has said so.
 *
 *   rules, on the name -> log the look-up -> look up -> rules, on each address -> log the verdict
 *
 * A request that a name or a path denies causes no look-up. Both functions are polled: after
 * GATE_WAIT, the request's task is woken.
 */
#pragma once

#include "proxy/request/request.h"

enum gate_result {
    GATE_WAIT,
    GATE_ALLOW,
    GATE_INSPECT, /* only for a connection: the rules must see what it carries */
    GATE_DENY,    /* it has been logged, and the request's `failure` says why */
};

/* Refuses it if its name and path already do, and otherwise changes nothing that the gate sees. */
bool gate_precheck(struct request *request);
/* Goes as far as the verdict, without logging one that allows. */
enum gate_result gate_evaluate(struct request *request);
/* Goes all the way. The request's `lookup` then holds the only addresses that it may dial. */
enum gate_result gate_authorize(struct request *request);

/* For what the operator has opened by a flag: stands in for the rules, and aims it at loopback. */
void gate_grant_loopback(struct request *request, enum reason reason, const char *detail);

/* What the rules say so far, if the connection turns out to carry `scheme`. It changes nothing. */
struct decision gate_preview(const struct request *request, enum scheme scheme);

/* Whether the rules, as they now are, deny another URL that the request was made for. */
bool gate_denies(const struct request *request, const struct url *url, struct span method);

/*
 * After the sandbox's policy has changed: fails the request unless the new one allows it as it is.
 */
void gate_reevaluate(struct request *request);
