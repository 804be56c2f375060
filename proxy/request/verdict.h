/* The gate's output: every record of a verdict on a request, and the explanation of a failure. */
#pragma once

#include "proxy/request/request.h"

/* Logs the request as allowed. With `awaited`, its log ack tells when the record is written. */
void verdict_log_allowed(struct request *request, bool awaited);
/*
 * Logs the request as denied by its decision, and fails it. `address` is the one that was refused,
 * or NULL. Of `failure`, only `status` and `timeout` are used, and both may be zero.
 */
void verdict_log_denied(struct request *request, const struct address *address,
                        struct failure failure);
/* Fails a request that is logged as allowed. The record of its end will have the reason. */
void verdict_set_failure(struct request *request, struct failure failure);
void verdict_log_page(struct request *request);
/* Logs a package's file or its refusal. The caller gives the verdict and the package's fields. */
void verdict_log_package(struct request *request, struct record record);

/* The records of lookups. `log_ack` tells when each is written. */
void verdict_log_lookup(struct request *request, struct log_ack *log_ack);
void verdict_log_parent_lookup(struct request *request, struct log_ack *log_ack);
void verdict_log_late_addresses(struct request *request, const struct lookup *lookup,
                                struct log_ack *log_ack);

/* Decides whether a new sub-request takes its parent's place in the log, or refers to it. */
void verdict_link_subrequest(struct request *request);
/* The `parent_id` of the request's records, or 0. */
uint64_t verdict_parent_id(const struct request *request);
