/*
 * Inside the proxy's process: takes named sandboxes from the manager, and gives each to a worker.
 */
#pragma once

#include "proxy/process/main.h"
#include "proxy/process/worker_pool.h"

/* Both are borrowed. */
struct sandbox_table *sandbox_table_new(struct proxy_state *proxy, struct worker_pool *pool);
/* The server's policy, under which later messages are compiled. */
void sandbox_table_set_policy(struct sandbox_table *table, struct policy *policy);
/* For PROXY_STATE_FILE, PROXY_SANDBOX_FD, PROXY_SANDBOX and PROXY_REMOVE_SANDBOX. Takes over `fd`.
 */
bool sandbox_table_handle_message(struct sandbox_table *table, const struct ipc_message *message,
                                  int fd, struct error *error);
/* Drops the state file and the sandbox fds of a sandbox whose spec has yet to come. */
void sandbox_table_drop_pending(struct sandbox_table *table);
void sandbox_table_drain(struct sandbox_table *table);
void sandbox_table_free(struct sandbox_table *table);
