/*
 * Finds the way to a request's origin: the parent proxy if there is one, and the addresses. Each
 * lookup is logged before it is sent, and the gate judges each address.
 */
#pragma once

#include "proxy/request/gate.h"

/* Polled. Takes the request as far as its final verdict, but does not log one that allows. */
enum gate_result origin_route_find(struct request *request);
/* The same, and logs the verdict. After GATE_ALLOW, the request may be dialled. */
enum gate_result origin_route_authorize(struct request *request);
